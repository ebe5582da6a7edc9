// Package unwell is what an instance tells the CLI about the objects whose reconciles
// fail or hang. Only the instance knows, and the CLI talks only to the API server.
//
// It comes in two parts. A [Report] goes with the instance's Lease renewals, so it is
// always current and costs no write. Every team may read that Lease, so it has no
// error's text. That goes in a [Notice], which is an Event in the object's own namespace.
package unwell

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Reason says how an object is unwell. It is also the reason of its Event.
type Reason string

// The reasons.
const (
	// Hanging has a reconcile that does not return.
	Hanging Reason = "ReconcileHanging"
	// CleanupFailing is being deleted, and its reconciles fail.
	CleanupFailing Reason = "CleanupFailing"
	// Failed got a terminal error, so it is not tried again until it changes.
	Failed Reason = "ReconcileFailed"
	// Failing keeps getting an error or a panic.
	Failing Reason = "ReconcileFailing"
	// Recovered is only for a [Notice]: the object is well again.
	Recovered Reason = "ReconcileRecovered"
)

// Rank orders the reasons, with the most urgent lowest.
func (r Reason) Rank() int {
	return slices.Index([]Reason{Hanging, CleanupFailing, Failed, Failing, Recovered}, r)
}

// HandoverLeases is for how many lease durations an instance's word on an object counts
// after the object has left it. The next owner needs that long to see a reconcile hang.
const HandoverLeases = 3

// An Object is one that is unwell. Kind and UID are empty for a key that names no object.
type Object struct {
	APIVersion string    `json:"apiVersion,omitempty"`
	Kind       string    `json:"kind,omitempty"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
	Controller string    `json:"controller"`
	Reason     Reason    `json:"reason"`
	// Since and NextTry are on the instance's clock. NextTry is zero if none is planned.
	Since   time.Time `json:"since"`
	NextTry time.Time `json:"nextTry,omitzero"`
	// Failures counts the reconciles that have failed in a row.
	Failures int `json:"failures,omitempty"`
	// Moved says that the instance no longer has the object.
	Moved bool `json:"moved,omitempty"`
}

// A Key stands for an object in a [Filter], and in the name of its Event.
type Key uint64

// KeyOf returns the key of an object. The namespace is part of it, so that an Event in one
// namespace cannot speak for an object in another.
func KeyOf(namespace string, uid types.UID) Key {
	return Key(xxhash.Sum64String(namespace + "/" + string(uid)))
}

// Key returns the object's key.
func (o Object) Key() Key {
	if o.UID != "" {
		return KeyOf(o.Namespace, o.UID)
	}
	return Key(xxhash.Sum64String(o.Namespace + "/" + o.Name + "/" + o.Controller))
}

func (k Key) String() string { return strconv.FormatUint(uint64(k), 36) }

// A Report is an instance's account of its unwell objects. Its size is bounded, since
// every instance hears every renewal.
type Report struct {
	// At is when it was made, on the instance's clock.
	At time.Time `json:"at"`
	// Count is how many the instance has now.
	Count int `json:"count,omitempty"`
	// Worst names a few, and Others has the rest. Both include those that have lately moved.
	Worst  []Object `json:"worst,omitempty"`
	Others Filter   `json:"others,omitempty"`
	// Slowest is the reconcile that has run for longest, if it is slow and does not yet count as hanging.
	Slowest *Object `json:"slowest,omitempty"`
}

// Names reports whether the report, which may be nil, has any unwell object.
func (r *Report) Names() bool { return r != nil && len(r.Worst) > 0 }

// A Filter is a Bloom filter of keys. It has every key that was added. It also seems to
// have one in 400 of the others once it holds 500, and nearly all once it holds 10,000.
type Filter []byte

const (
	maxFilterBytes = 1024
	filterHashes   = 4
)

// NewFilter returns an empty filter with room for some keys. It is empty for none.
func NewFilter(keys int) Filter { return make(Filter, min(16*keys, maxFilterBytes)) }

// Add adds a key to a filter that has room.
func (f Filter) Add(key Key) {
	for i := range filterHashes {
		at, mask := f.bit(key, i)
		f[at] |= mask
	}
}

// MayHave reports whether a key may have been added.
func (f Filter) MayHave(key Key) bool {
	for i := 0; i < filterHashes && len(f) > 0; i++ {
		if at, mask := f.bit(key, i); f[at]&mask == 0 {
			return false
		}
	}
	return len(f) > 0
}

// bit takes 16 bits of the key, which is a hash already.
func (f Filter) bit(key Key, i int) (at int, mask byte) {
	n := int(uint16(key>>(16*i))) % (8 * len(f))
	return n / 8, 1 << (n % 8)
}

// DeletionPatience is how long a deletion may wait for a finalizer before it counts as stuck.
const DeletionPatience = time.Minute

// AwaitedFinalizers returns the finalizers for which a deletion has waited too long.
// Nothing says which are the operator's, so only those of Kubernetes itself are left out.
func AwaitedFinalizers(object metav1.Object, now time.Time) []string {
	if since := object.GetDeletionTimestamp(); since == nil || now.Sub(since.Time) < DeletionPatience {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		domain, _, _ := strings.Cut(name, "/")
		return name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents || strings.HasSuffix("."+domain, ".kubernetes.io")
	})
}
