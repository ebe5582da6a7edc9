package sim

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/lease"
)

var (
	errGone    = errors.New("not found")
	errInvalid = errors.New("the patch is invalid")
)

// A server is the state of the API server.
type server struct {
	revision int
	leases   []lease.Record
	// freed has the instances' Leases that were revoked or released.
	freed []string
	// leaseLog and objectLog are what watches read.
	leaseLog  []leaseChange
	objectLog []change
	// names has every name that an object has had, and objects what each is now.
	names   []string
	objects []*object
	// lives has every object that there has been.
	lives []*life
	// namespaceRoute is the annotation on the one namespace.
	namespaceRoute string
	// wroteAt is the last time that a process sent a write to an object, or
	// changed an environment's Lease.
	wroteAt time.Duration
	// objectWrites counts those writes to objects.
	objectWrites int
}

// An object is one version of an object. It never changes.
type object struct {
	metav1.ObjectMeta `json:"metadata"`
	// Spec counts its edits.
	Spec int
	// slot is the index of its name.
	slot     int
	revision int
	// observed is the generation in its status.
	observed int64
	life     *life
}

type change struct {
	*object
	deleted bool
}

func (s *server) nextVersion() string {
	s.revision++
	return strconv.Itoa(s.revision)
}

func (s *server) leaseList() lease.Event {
	return lease.Event{Type: lease.Listed, Records: slices.Clone(s.leases), Version: strconv.Itoa(s.revision)}
}

// A leaseChange is an event, with the version of the Lease before it, if there was one.
type leaseChange struct {
	lease.Event
	before lease.Record
}

// onWatch returns the event as a watch shows it that is narrowed to a Lease, or wide for "". When
// a change takes a Lease out of a watch, the real server sends the version before it as deleted.
func (c leaseChange) onWatch(narrowTo string) (_ lease.Event, shown bool) {
	after := c.Records[0]
	if narrowTo == "" || after.Name == narrowTo || !after.Quiet {
		return c.Event, true
	}
	last := c.before
	last.Version = after.Version
	return lease.Event{Type: lease.Deleted, Records: []lease.Record{last}}, !c.before.Quiet
}

func (s *server) findLease(name string) int {
	return slices.IndexFunc(s.leases, func(r lease.Record) bool { return r.Name == name })
}

// writeLease is a create, update or delete, with the real server's quirk: an
// update without a uid brings a deleted Lease back.
func (w *world) writeLease(request lease.Request) error {
	s, record := &w.server, request.Record
	at := s.findLease(record.Name)
	switch {
	case at < 0 && request.Delete:
		return apierrors.NewNotFound(coordinationv1.Resource("leases"), record.Name)
	case at >= 0 && record.Version == "":
		return apierrors.NewAlreadyExists(coordinationv1.Resource("leases"), record.Name)
	case at < 0 && record.Version != "" && record.UID != "",
		at >= 0 && (record.Version != s.leases[at].Version || (record.UID != "" && record.UID != s.leases[at].UID)):
		return apierrors.NewConflict(coordinationv1.Resource("leases"), record.Name, errors.New("it has changed"))
	}
	if err := w.checkQuota(record.Name); err != nil && at < 0 {
		return err
	}
	w.judgeLease(request)
	event := leaseChange{Event: lease.Event{Type: lease.Changed}}
	if at >= 0 {
		event.before = s.leases[at]
	}
	record.Quiet = record.Quiet && record.Holder != ""
	switch {
	case request.Delete:
		event.Type, record = lease.Deleted, s.leases[at]
		record.Version = s.nextVersion()
		s.leases = slices.Delete(s.leases, at, at+1)
	case at < 0:
		record.Version = s.nextVersion()
		record.UID = types.UID("uid-" + strconv.Itoa(len(s.leaseLog)))
		s.leases = append(s.leases, record)
	default:
		record.Version, record.UID = s.nextVersion(), s.leases[at].UID
		s.leases[at] = record
	}
	event.Records = []lease.Record{record}
	s.leaseLog = append(s.leaseLog, event)
	for _, p := range w.processes {
		p.leaseWatch.notify()
	}
	return nil
}

// slot returns the index of a name, and gives a new name one.
func (s *server) slot(name string) int {
	if at := slices.Index(s.names, name); at >= 0 {
		return at
	}
	s.names, s.objects = append(s.names, name), append(s.objects, nil)
	return len(s.names) - 1
}

// read returns an object as it was at a version, or as it is if that is empty.
func (s *server) read(slot int, asOf string) *object {
	revision, err := strconv.Atoi(asOf)
	if err != nil {
		return s.objects[slot]
	}
	for _, c := range slices.Backward(s.objectLog) {
		if c.slot == slot && c.revision <= revision {
			if c.deleted {
				break
			}
			return c.object
		}
	}
	return nil
}

// orNil keeps a nil pointer out of an interface.
func (o *object) orNil() metav1.Object {
	if o == nil {
		return nil
	}
	return o
}

// edit returns a copy of o that may be changed and stored.
func (o *object) edit() *object {
	next := *o
	next.Annotations, next.Labels, next.Finalizers = maps.Clone(o.Annotations), maps.Clone(o.Labels), slices.Clone(o.Finalizers)
	return &next
}

// store commits a version of an object. One that is terminating and has no
// finalizer left is deleted instead.
func (w *world) store(next *object) *object {
	if next.DeletionTimestamp != nil && len(next.Finalizers) == 0 {
		return w.erase(next.slot)
	}
	w.server.objects[next.slot] = next
	return w.publish(change{object: next})
}

// erase deletes an object. The event has its old state and a new version.
func (w *world) erase(slot int) *object {
	last := *w.server.objects[slot]
	w.server.objects[slot] = nil
	w.rootCameOrWent(last.Name)
	return w.publish(change{object: &last, deleted: true})
}

func (w *world) publish(c change) *object {
	c.ResourceVersion = w.server.nextVersion()
	c.revision = w.server.revision
	w.server.objectLog = append(w.server.objectLog, c)
	for _, p := range w.processes {
		p.objectWatch.notify()
	}
	return c.object
}
