package dryrun

import (
	"cmp"
	"net/http"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"envshard.dev/envshard/internal/shadowapi"
)

// A Change is what one reconcile would make of an object. Before is nil for one
// that it would create, and After for one that it would delete. They may be equal.
type Change struct {
	Before, After *unstructured.Unstructured
	// Replaced says that the object would be deleted, and created again.
	Replaced bool
	// statusWritten says that After has a status which only its subresource can set.
	statusWritten bool
}

// isLive reports whether After is a version of the object that the server has.
func (c *Change) isLive() bool { return c.Before != nil && !c.Replaced }

// A Refusal is a write that the server, or the proxy, turned down.
type Refusal struct {
	Verb, Group, Resource, Subresource, Namespace, Name string
	Reason                                              string
}

// A ledger is the cluster as one reconcile has left it. Reconciles do not see
// each other's writes, so the result does not depend on their order.
type ledger struct {
	// mu is held throughout a write, since each builds on the last.
	mu sync.Mutex
	// changes are by the object's path.
	changes  map[string]*Change
	refusals []Refusal
}

// read answers a get of an object that the reconcile has written.
func (l *ledger) read(r *request) (_ reply, ok bool) {
	if r.Verb != "get" || r.Subresource == "log" {
		return reply{}, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch c := l.changes[r.objectPath(r.Name)]; {
	case c == nil:
		return reply{}, false
	case c.After == nil:
		return notFound(r), true
	default:
		return success(c.After), true
	}
}

func notFound(r *request) reply { return failure(apierrors.NewNotFound(r.resource(), r.Name)) }

// refuse records a request that the proxy does not pass on.
func (l *ledger) refuse(r *request, reason string) reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	answer := refusal(reason)
	l.noteOutcome(r, answer)
	return answer
}

// write makes a dry run of a request, and records what it would have done.
func (l *ledger) write(u *upstream, r *request) reply {
	if err := r.readBody(); err != nil {
		return failure(apierrors.NewBadRequest(err.Error()))
	}
	if r.isSecret() {
		sent, _ := asJSON(r.contentType, r.body) // What cannot be read here, the server cannot quote.
		u.secrets.Learn(sent)
	}
	// An unchanged operator raises Events too, so they are no difference.
	if r.isReview() || r.isEvent() || isDryRunAlready(r) {
		return u.sendAsIs(r)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var answer reply
	switch w := (writer{l, u, r}); {
	case r.Verb == "delete", r.Subresource == "eviction":
		answer = w.delete()
	case r.Verb == "deletecollection":
		answer = w.deleteCollection()
	case r.Verb == "create":
		answer = w.create()
	default:
		answer = w.modify()
	}
	if answer.ok() && r.Name != "" {
		answer.header.Add(shadowapi.WroteHeader, r.Name)
	}
	l.noteOutcome(r, answer)
	return answer
}

// isDryRunAlready reports whether the operator itself meant the write to change nothing.
func isDryRunAlready(r *request) bool {
	if r.http.Method == http.MethodDelete && len(r.body) > 0 {
		options, _ := deleteOptions(r.contentType, r.body) // send reports the error.
		return len(options.DryRun) > 0
	}
	return r.http.URL.Query().Has("dryRun")
}

// noteOutcome keeps the refusal of a write, until a later try of it goes through.
func (l *ledger) noteOutcome(r *request, answer reply) {
	refused := Refusal{Verb: r.Verb, Group: r.APIGroup, Resource: cmp.Or(r.Resource, r.Path), Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name}
	l.refusals = slices.DeleteFunc(l.refusals, func(earlier Refusal) bool {
		earlier.Reason = ""
		return earlier == refused
	})
	if answer.ok() {
		return
	}
	// Reconcilers count on these: they create what may exist, delete what may be
	// gone, and retry a conflict. If one does mind, its reconcile fails.
	err := &apierrors.StatusError{ErrStatus: answer.status()}
	if apierrors.IsAlreadyExists(err) || (apierrors.IsNotFound(err) && r.Verb != "create") ||
		(apierrors.IsConflict(err) && !apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict)) {
		return
	}
	refused.Reason = err.Error()
	l.refusals = append(l.refusals, refused)
}
