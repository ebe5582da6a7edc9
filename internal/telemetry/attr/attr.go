// Package attr holds the attribute keys of every span and metric.
//
// Keys that come from the semantic conventions are spelt out, and no schema URL
// is declared, so that they cannot clash with the version a program has chosen.
package attr

import "go.opentelemetry.io/otel/attribute"

// Span attributes.
const (
	Operator    attribute.Key = "envshard.operator"
	Environment attribute.Key = "deployment.environment.name"
	Instance    attribute.Key = "envshard.instance"
	Controller  attribute.Key = "envshard.controller"
	Reason      attribute.Key = "envshard.reason"
	From        attribute.Key = "envshard.from"
	To          attribute.Key = "envshard.to"
	Transfer    attribute.Key = "envshard.transfer"
	Keep        attribute.Key = "envshard.keep"
	Outcome     attribute.Key = "envshard.write.outcome"
	Paths       attribute.Key = "envshard.write.paths"
	Field       attribute.Key = "envshard.war.field"
	Rival       attribute.Key = "envshard.war.rival"

	Trigger         attribute.Key = "envshard.trigger"
	TriggerInferred attribute.Key = "envshard.trigger.inferred"
	TriggerObject   attribute.Key = "envshard.trigger.object"
	TriggerPaths    attribute.Key = "envshard.trigger.paths"
	TriggerManagers attribute.Key = "envshard.trigger.managers"

	Kind         attribute.Key = "k8s.object.kind"
	Namespace    attribute.Key = "k8s.namespace.name"
	Name         attribute.Key = "k8s.object.name"
	UID          attribute.Key = "k8s.object.uid"
	Verb         attribute.Key = "k8s.verb"
	Resource     attribute.Key = "k8s.resource"
	FieldManager attribute.Key = "k8s.field_manager"
	DryRun       attribute.Key = "k8s.dry_run"
	AuditID      attribute.Key = "k8s.audit.id"

	Method        attribute.Key = "http.request.method"
	StatusCode    attribute.Key = "http.response.status_code"
	URL           attribute.Key = "url.full"
	ServerAddress attribute.Key = "server.address"
	ServerPort    attribute.Key = "server.port"
	ErrorType     attribute.Key = "error.type"
)

// Metric labels. None may hold an object's name: series must not grow with objects.
const (
	LabelOperator    attribute.Key = "operator"
	LabelEnvironment attribute.Key = "environment"
	LabelIdentity    attribute.Key = "identity"
	LabelKind        attribute.Key = "kind"
	LabelResource    attribute.Key = "resource"
	LabelVerb        attribute.Key = "verb"
	LabelOutcome     attribute.Key = "outcome"
	LabelOperation   attribute.Key = "operation"
	LabelResult      attribute.Key = "result"
	LabelReason      attribute.Key = "reason"
	LabelWanted      attribute.Key = "wanted"
	LabelPresent     attribute.Key = "present"
	LabelCanary      attribute.Key = "canary"
	LabelState       attribute.Key = "state"
	LabelField       attribute.Key = "field"
	LabelRival       attribute.Key = "rival"
)
