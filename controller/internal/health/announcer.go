package health

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"path"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/unwell"
)

const (
	// An instance writes at most eventBurst Events at once, and then one in eventEvery.
	eventBurst = 25
	eventEvery = time.Second
	// An object's Event is rewritten no sooner than after firstGap. The gap doubles with each
	// write, because an error that has a time or a request's ID in it changes at every try.
	firstGap, longestGap = 5 * time.Second, 10 * time.Minute
	// refreshAfter is half of the hour for which the API server keeps an Event by default.
	refreshAfter = 30 * time.Minute
	// longWait is the least backoff that is worth a write, for an object that the Lease does not name.
	longWait     = time.Minute
	writeTimeout = 10 * time.Second
)

// An Announcer keeps one Event for each unwell object. It is for one goroutine.
type Announcer struct {
	tracker *Tracker
	events  coreclient.EventsGetter
	config  *member.Config
	log     logr.Logger

	budget    *rate.Limiter
	announced map[unwell.Key]*announcement
	// logged has the reasons of the errors that have been logged, so that an outage is one line.
	logged map[metav1.StatusReason]bool
}

// An announcement is the last try to write an object's Event.
type announcement struct {
	// Failure is zero until a write has succeeded.
	Failure
	at  time.Time
	gap time.Duration
}

// NewAnnouncer returns an announcer of what a tracker finds.
func NewAnnouncer(tracker *Tracker, events coreclient.EventsGetter, config *member.Config, log logr.Logger) *Announcer {
	return &Announcer{
		tracker: tracker, events: events, config: config, log: log,
		budget: rate.NewLimiter(rate.Every(eventEvery), eventBurst), announced: map[unwell.Key]*announcement{}, logged: map[metav1.StatusReason]bool{},
	}
}

// Announce writes the Events that are due, as far as the budget goes.
func (a *Announcer) Announce(ctx context.Context, instance string, now time.Time) {
	for _, f := range a.due(now) {
		if ctx.Err() != nil || !a.budget.AllowN(now, 1) {
			return
		}
		key := f.Key()
		last := a.announced[key]
		if last == nil {
			last = &announcement{}
			a.announced[key] = last
		}
		last.at, last.gap = now, min(max(2*last.gap, firstGap), longestGap)
		err := a.write(ctx, unwell.Notice{Object: f.Object, Environment: a.config.Environment, Instance: instance, Error: masked(f.Error)}, now)
		switch {
		case f.Reason == unwell.Recovered:
			delete(a.announced, key)
		case err == nil:
			last.Failure = f
		case ctx.Err() == nil && !a.logged[apierrors.ReasonForError(err)]:
			a.logged[apierrors.ReasonForError(err)] = true
			a.log.Error(err, `Cannot write the Event of an unwell object, so "envshard explain" will lack its error`)
		}
	}
}

// due returns the Events to write, with the most useful first: those of the objects that
// the Lease names, then those of the others that have none, and then any other change.
func (a *Announcer) due(now time.Time) []Failure {
	var urgent, later []Failure
	current := a.tracker.lastSample()
	listed := make(map[unwell.Key]bool, len(current))
	for i, f := range current {
		listed[f.Key()] = true
		switch last := a.announced[f.Key()]; {
		case f.Moved:
			delete(a.announced, f.Key()) // The Event is the next owner's to write.
		case last == nil:
			if len(urgent) < eventBurst {
				urgent = append(urgent, f)
			}
		case !last.outdatedBy(f, i < named, now):
		case i < named:
			urgent = append(urgent, f)
		case len(later) < eventBurst:
			later = append(later, f)
		}
	}
	for key, last := range a.announced {
		switch {
		case listed[key]:
		case last.Reason == "", last.Reason == unwell.CleanupFailing:
			delete(a.announced, key) // It has no Event, or is gone.
		case len(later) < eventBurst:
			recovered := last.Failure
			recovered.Reason, recovered.NextTry = unwell.Recovered, time.Time{}
			later = append(later, recovered)
		}
	}
	return append(urgent, later...)
}

func (last *announcement) outdatedBy(f Failure, inLease bool, now time.Time) bool {
	switch age := now.Sub(last.at); {
	case age < last.gap:
		return false
	case f.Reason != last.Reason, f.Error != last.Error, f.Since.Sub(last.Since).Abs() > time.Second, age >= refreshAfter:
		return true
	default:
		return !inLease && !f.NextTry.Equal(last.NextTry) && f.NextTry.Sub(now) >= longWait
	}
}

// write puts the Event in the object's namespace. If that is terminating or gone, or the
// object has none, it goes on the environment's Lease. The custom for a cluster-scoped
// object is the namespace "default", but any team may be able to read the error there.
func (a *Announcer) write(ctx context.Context, n unwell.Notice, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if n.UID != "" && n.Namespace != "" {
		object := coreapply.ObjectReference().WithAPIVersion(n.APIVersion).WithKind(n.Kind).WithNamespace(n.Namespace).WithName(n.Name).WithUID(n.UID)
		if err := a.apply(ctx, object, n, a.message(n), now); !apierrors.IsNotFound(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return err
		}
	}
	c := a.config
	lease := coreapply.ObjectReference().WithAPIVersion("coordination.k8s.io/v1").WithKind("Lease").WithNamespace(c.LeaseNamespace).WithName(c.Operator + "." + c.Environment)
	return a.apply(ctx, lease, n, strings.TrimSpace(n.Kind+" "+path.Join(n.Namespace, n.Name))+": "+a.message(n), now)
}

// apply gives the Event a name that every owner of the object arrives at, so there is one.
func (a *Announcer) apply(ctx context.Context, on *coreapply.ObjectReferenceApplyConfiguration, n unwell.Notice, message string, now time.Time) error {
	c, eventType := a.config, corev1.EventTypeWarning
	if n.Reason == unwell.Recovered {
		eventType = corev1.EventTypeNormal
	}
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	event := coreapply.Event(c.Operator+".health."+n.Key().String(), *on.Namespace).
		WithLabels(map[string]string{unwell.EventLabel: c.Operator}).WithAnnotations(map[string]string{unwell.EventAnnotation: string(data)}).
		WithInvolvedObject(on).WithType(eventType).WithReason(string(n.Reason)).WithMessage(message).
		WithSource(coreapply.EventSource().WithComponent(c.Operator).WithHost(c.Host)).
		WithFirstTimestamp(metav1.NewTime(n.Since)).WithLastTimestamp(metav1.NewTime(now)).WithCount(int32(min(max(n.Failures, 1), math.MaxInt32)))
	_, err = a.events.Events(*on.Namespace).Apply(ctx, event, metav1.ApplyOptions{FieldManager: c.Operator + ".envshard.dev", Force: true})
	return err
}

func (a *Announcer) message(n unwell.Notice) string {
	by := fmt.Sprintf("by %s in %q", a.config.Operator, n.Environment)
	switch n.Reason {
	case unwell.Hanging:
		return fmt.Sprintf("A reconcile %s has not returned since %s.", by, n.Since.Format(time.RFC3339))
	case unwell.CleanupFailing:
		return fmt.Sprintf("The cleanup %s is failing: %s", by, n.Error)
	case unwell.Failed:
		return fmt.Sprintf("The reconcile %s has failed, and is not tried again until something changes: %s", by, n.Error)
	case unwell.Failing:
		return fmt.Sprintf("The reconcile %s keeps failing: %s", by, n.Error)
	default:
		return fmt.Sprintf("The reconcile %s works again, after trouble since %s.", by, n.Since.Format(time.RFC3339))
	}
}
