package lease

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	// GroupLabel is the label by which a [Client] selects its Leases.
	GroupLabel = "envshard.dev/operator"

	dataAnnotation = "envshard.dev/record"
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
}

// RecordOf reads a Lease.
func RecordOf(lease *coordinationv1.Lease) Record {
	return Record{
		Name:     lease.Name,
		UID:      lease.UID,
		Version:  lease.ResourceVersion,
		Holder:   ptr.Deref(lease.Spec.HolderIdentity, ""),
		Duration: time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
		Data:     lease.Annotations[dataAnnotation],
	}
}

func (r Record) lease(group string) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: r.Name,
			// Without the uid, an update of a deleted Lease would create it
			// again, whatever the version.
			UID:             r.UID,
			ResourceVersion: r.Version,
			Labels:          map[string]string{GroupLabel: group},
			Annotations:     map[string]string{dataAnnotation: r.Data},
		},
		// RenewTime is there for people.
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &r.Holder, RenewTime: new(metav1.NowMicro())},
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
}
