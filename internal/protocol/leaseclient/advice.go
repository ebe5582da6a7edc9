package leaseclient

import (
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/lease"
)

// This file tells the causes of a failed request apart. The API server gives several
// of them one status code, so only its message can.

// Lost reports whether a write failed because the Lease was no longer the
// version that it named.
func Lost(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (apierrors.IsNotFound(err) && !namespaceMissing(err))
}

// OverQuota reports whether a ResourceQuota left no room for a new Lease.
func OverQuota(err error) bool {
	return apierrors.IsForbidden(err) && (says(err, "exceeded quota") || says(err, "status unknown for quota"))
}

// WebhookDown reports whether a write failed because an admission webhook did not answer.
func WebhookDown(err error) bool {
	return apierrors.IsInternalError(err) && says(err, "failed calling webhook")
}

func says(err error, text string) bool { return strings.Contains(err.Error(), text) }

func namespaceMissing(err error) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && apierrors.IsNotFound(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}

// advice returns the way out of an error, or "" if there is none to give.
func advice(err error, namespace string) string {
	switch {
	case OverQuota(err):
		return fmt.Sprintf(`Each instance needs a Lease, and so does each environment: raise count/leases.coordination.k8s.io in the quota that "kubectl get resourcequota -n %s" shows`, namespace)
	case WebhookDown(err):
		return "Mend that webhook, or leave Leases out of its rules"
	case says(err, "denied the request"), says(err, "denied request"):
		return fmt.Sprintf("Let that admission rule pass the Leases that have the label %s", lease.GroupLabel)
	case namespaceMissing(err):
		return fmt.Sprintf(`Run "kubectl create namespace %s", or set --lease-namespace`, namespace)
	case apierrors.HasStatusCause(err, "NamespaceTerminating"):
		return "Set --lease-namespace to a namespace that is to stay"
	case apierrors.IsForbidden(err):
		return `Run "envshard rbac" to print the Role this needs`
	case apierrors.IsUnauthorized(err):
		return "Renew the credentials that this process uses"
	case apierrors.IsTooManyRequests(err):
		return `Run "envshard rbac" to print a FlowSchema that keeps Leases out of other requests' queues`
	default:
		return ""
	}
}
