package lease

import (
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	// GroupLabel has the operator's name, on each of its Leases.
	GroupLabel = "envshard.dev/operator"

	// DataAnnotation has the [Record.Data] of a Lease.
	DataAnnotation = "envshard.dev/record"
)

// A Record is one version of a Lease.
type Record struct {
	Name    string
	UID     types.UID
	Version string
	// Holder is empty once the Lease is released or revoked.
	Holder string
	// Duration is stored in whole seconds, rounded up. Zero means none.
	Duration time.Duration
	// Data is the caller's payload.
	Data string
	// Quiet keeps a Lease that has a holder out of the watches that are narrow: see [Selector].
	Quiet bool

	// foreign is what others have added to the Lease, which a write must keep. It is
	// nil if there is nothing.
	foreign *metav1.ObjectMeta
}

// RecordOf reads a Lease.
func RecordOf(lease *coordinationv1.Lease) Record {
	return Record{
		Name:     lease.Name,
		UID:      lease.UID,
		Version:  lease.ResourceVersion,
		Holder:   ptr.Deref(lease.Spec.HolderIdentity, ""),
		Duration: time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
		Data:     lease.Annotations[DataAnnotation],
		Quiet:    metav1.HasLabel(lease.ObjectMeta, quietLabels[0]),
		foreign:  foreignMeta(lease.ObjectMeta),
	}
}

func foreignMeta(meta metav1.ObjectMeta) *metav1.ObjectMeta {
	foreign := metav1.ObjectMeta{
		Labels: maps.Clone(meta.Labels), Annotations: maps.Clone(meta.Annotations),
		OwnerReferences: meta.OwnerReferences, Finalizers: meta.Finalizers,
	}
	delete(foreign.Labels, GroupLabel)
	for _, label := range quietLabels {
		delete(foreign.Labels, label)
	}
	delete(foreign.Annotations, DataAnnotation)
	if len(foreign.Labels)+len(foreign.Annotations)+len(foreign.OwnerReferences)+len(foreign.Finalizers) == 0 {
		return nil
	}
	return &foreign
}

// Lease returns the Lease that stores the record for an operator.
func (r Record) Lease(operator string) *coordinationv1.Lease {
	// RenewTime is there for people.
	lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: &r.Holder, RenewTime: new(metav1.NowMicro())}}
	if r.foreign != nil {
		r.foreign.DeepCopyInto(&lease.ObjectMeta)
	}
	// Without the uid, an update of a deleted Lease would create it again, whatever the version.
	lease.Name, lease.UID, lease.ResourceVersion = r.Name, r.UID, r.Version
	metav1.SetMetaDataLabel(&lease.ObjectMeta, GroupLabel, operator)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, DataAnnotation, r.Data)
	if r.Quiet && r.Holder != "" {
		for i, digit := range quietDigits(r.Name) {
			metav1.SetMetaDataLabel(&lease.ObjectMeta, quietLabels[i], string(digit))
		}
	}
	if r.Duration > 0 {
		lease.Spec.LeaseDurationSeconds = new(int32((r.Duration + time.Second - 1) / time.Second))
	}
	return lease
}

// A Request is a compare-and-swap on one Lease: it succeeds only on the
// record's UID and Version. A record with no Version is created.
type Request struct {
	Record
	Delete bool
}

// EventType says what an [Event] carries.
type EventType int

const (
	// Listed carries every Lease that exists.
	Listed EventType = iota
	// Changed carries a Lease that was created or updated.
	Changed
	// Deleted carries the last version of a deleted Lease.
	Deleted
)

// An Event is one step in the history of the watched Leases. Events come in
// the server's order, so after each the observer has a state that once existed.
type Event struct {
	Type    EventType
	Records []Record
	// Version is the resourceVersion of a list.
	Version string
	// Narrow says that the watch which follows a list leaves out the quiet Leases. The list has them.
	Narrow bool
}
