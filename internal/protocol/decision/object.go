package decision

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// An Object is what a decision needs to know of a Kubernetes object.
type Object struct {
	// Meta is only read, so it may be a cache's own copy.
	Meta      metav1.Object
	Partition format.Partition
	// Kind may be left zero. Then no [format.LoanScope] that names a kind covers the object.
	Kind metav1.GroupKind
	// NamespaceRoute is the route annotation of the object's namespace.
	NamespaceRoute string
	// Keys are the operator's.
	Keys *format.Keys
	// Finalized says that the object's kind is to carry Keys.Finalizer.
	Finalized bool
	// Erasure is nil unless a write has just taken all its marks.
	Erasure *Erasure
	// TerminatingSince is when the instance first saw the deletionTimestamp.
	TerminatingSince lease.Instant
}

func (o Object) annotation(key string) string { return o.Meta.GetAnnotations()[key] }

func (o Object) label(key string) string { return o.Meta.GetLabels()[key] }

func (o Object) terminating() bool { return o.Meta.GetDeletionTimestamp() != nil }

// labelled reports whether the labels agree with a claim by environment.
func (o Object) labelled(environment string) bool {
	// Partition.String would allocate, in every decision.
	partition := strconv.AppendUint(make([]byte, 0, 3), uint64(o.Partition), 10)
	return o.label(o.Keys.Holder) == environment && o.label(o.Keys.Partition) == string(partition)
}

// FinalizerChanges reports whether our finalizer must be added, and whether
// any entry of ours must go.
func (o Object) FinalizerChanges() (add, remove bool) {
	if o.Finalized && o.terminating() {
		// It takes no new entry, so a former name protects it to the end.
		return false, false
	}
	add = o.Finalized
	for _, name := range o.Meta.GetFinalizers() {
		if add && name == o.Keys.Finalizer {
			add = false
		} else if o.Keys.OwnsFinalizer(name) {
			remove = true
		}
	}
	return add, remove
}
