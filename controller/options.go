package controller

import (
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"envshard.dev/envshard/internal/rollout"
)

const (
	defaultEnvironment   = "prod"
	defaultLeaseDuration = 10 * time.Second
	defaultOrphanGrace   = 5 * time.Minute
	defaultDrainTimeout  = 5 * time.Second
)

// Options configure an instance. Only Operator and LeaseNamespace are required.
type Options struct {
	// Operator names the program. Every key and Lease carries the name, so it
	// must never change.
	Operator string
	// LeaseNamespace holds the operator's Leases. It must be the same for every
	// instance, wherever that runs.
	LeaseNamespace string
	// Environment is the group of instances to join. In a pod it defaults to
	// DefaultEnvironment. Elsewhere it is required, so that a laptop never
	// joins production by accident.
	Environment string
	// DefaultEnvironment gets the objects that have no route. Default "prod".
	DefaultEnvironment string

	// LeaseDuration is how long a crashed instance's objects wait. Default 10s.
	LeaseDuration time.Duration
	// DrainTimeout is how long a reconcile may go on once its instance is to
	// stop or its object is routed elsewhere, before it is cancelled. Default 5s.
	// The object moves only once the reconcile has returned.
	DrainTimeout time.Duration
	// OrphanGrace is how long a terminating object waits for an absent
	// environment, before the default one cleans it up. Default 5m.
	OrphanGrace time.Duration
	// GiveUpAfter frees an object whose cleanup has been failing for this long
	// in one instance, and says so in an Event. The last try begins once that
	// time has passed. Zero means never.
	GiveUpAfter time.Duration

	// CrashNote is the container's termination log, in which the instance notes what it
	// is working on. After a crash, its peers read that from the Pod's status and take
	// over at once. In a pod it defaults to /dev/termination-log. "off" leaves that file
	// to the program; a program that overwrites it turns the note off too.
	CrashNote string

	// RouteAnnotation replaces the key OPERATOR.envshard.dev/environment.
	RouteAnnotation string
	// Finalizer replaces the name OPERATOR.envshard.dev/finalizer. On a kind that
	// has no [Finalizer], the library leaves a finalizer of this name alone.
	Finalizer string
	// FormerFinalizers are names that Finalizer takes the place of.
	FormerFinalizers []string

	// Cache says which objects the instance keeps in memory.
	Cache CacheMode
	// PartitionByNamespace keeps the objects of a namespace on one instance.
	PartitionByNamespace bool

	// AllowShadow lets "envshard diff" run this build on objects that it does not
	// own. Set it once [IsShadow] guards every effect outside the cluster.
	AllowShadow bool

	// Version is shown by "envshard status". It defaults to the main module's.
	Version string
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider defaults to one that serves on the manager's /metrics.
	MeterProvider metric.MeterProvider

	// offer is the plan that the flags --canary-steps and its like give.
	offer rollout.Plan
	// envErrors has the errors of environment variables that could not be parsed,
	// by the name of their flag. NewManager reports them, unless the flag was
	// given. The map is nil until BindFlags is called.
	envErrors map[string]error
}

// A CacheMode says which objects an instance keeps in memory.
type CacheMode int

const (
	// FullCache keeps every object, as controller-runtime does.
	FullCache CacheMode = iota
	// PartitionedCache keeps the instance's own objects, those that have no
	// owner, and its share of their [Children]. A Get of any other asks the API
	// server, and so does every List of such a kind.
	PartitionedCache
)

func (m CacheMode) String() string {
	if m == PartitionedCache {
		return "partitioned"
	}
	return "full"
}
