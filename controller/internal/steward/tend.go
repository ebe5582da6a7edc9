package steward

import (
	"context"
	"errors"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/sharding"
)

// maxSteps is more than the longest run of steps that makes progress.
const maxSteps = 8

var (
	errNoProgress  = errors.New("the cache has not caught up with the object")
	errTransformed = errors.New("the cache's Transform hides the object's route, claim or finalizers: have it keep them, and every key under envshard.dev")
)

// A visit is one turn of a worker at one name.
type visit struct {
	*Steward
	entry    *entry
	priority int
}

// tend takes every step that can be taken for a name now.
func (s *Steward) tend(ctx context.Context, key types.NamespacedName, priority int) error {
	e := s.lookup(key)
	if e == nil {
		return nil
	}
	v := visit{s, e, priority}
	for range maxSteps {
		e.mu.Lock()
		e.rest = outcome{}
		cached := e.cached
		e.mu.Unlock()

		rest, err := v.step(ctx)
		if err != nil {
			return err
		}
		if rest.action == "" {
			continue
		}
		e.mu.Lock()
		// If the object changed meanwhile it is back in the queue.
		if e.cached == cached {
			e.rest = rest
		}
		e.mu.Unlock()
		if cached == nil {
			s.drop(ctx, e)
		}
		return nil
	}
	return errNoProgress
}

// step takes one step. It returns the zero outcome if there may be another.
func (v visit) step(ctx context.Context) (outcome, error) {
	e := v.entry
	e.mu.Lock()
	cached, t, stray, wanted := e.cached, e.tenancy, e.stray, slices.Contains(e.wanted, true)
	departed := t != nil && t.departed
	e.mu.Unlock()
	switch {
	case departed:
		return v.seeOff(ctx), nil
	case cached == nil && (t != nil || stray), cached != nil && t != nil && cached.GetUID() != t.uid:
		return v.search(ctx)
	case cached == nil, t == nil && !wanted && !v.marked(cached):
		return outcome{action: sharding.Ignore}, nil
	default:
		return v.follow(ctx, cached)
	}
}

func (v visit) ownership(ctx context.Context, object client.Object) (sharding.Object, error) {
	route, err := v.Routes.Get(ctx, v.entry.key.Namespace)
	v.entry.mu.Lock()
	defer v.entry.mu.Unlock()
	return v.describe(v.entry, object, route), err
}

// follow does what the custody says about an object.
func (v visit) follow(ctx context.Context, object client.Object) (outcome, error) {
	o, err := v.ownership(ctx, object)
	if err != nil {
		return outcome{}, err
	}
	verdict, view := v.entry.custody.Next(o, v.Clock())
	v.tell(object, o, verdict, view)
	switch verdict.Action {
	case sharding.Claim, sharding.Repair, sharding.Release, sharding.Unlabel:
		return v.write(ctx, object, o, verdict, view)
	case sharding.CatchUp:
		return v.readFloor(ctx, object, view)
	case sharding.Relinquish:
		v.relinquish(ctx)
		return outcome{}, nil
	case sharding.Admit:
		v.take(object)
		v.dispatch(true)
		verdict.Action = sharding.Reconcile
	case sharding.Reconcile:
		v.dispatch(false)
	case sharding.Ignore, sharding.Wait:
	}
	return outcome{verdict.Action, verdict.Problem}, nil
}

// take begins a tenancy, unless one is under way.
func (v visit) take(object client.Object) {
	e := v.entry
	e.mu.Lock()
	begins := e.tenancy == nil
	if begins {
		e.tenancy = &tenancy{
			uid: object.GetUID(), last: object, duties: make([]duty, len(v.controllers)),
			owed: object.GetDeletionTimestamp() == nil || v.protected(object),
		}
		// The cache's copy is kept anyway, and may be the newer.
		if e.cached != nil && e.cached.GetUID() == object.GetUID() {
			e.tenancy.last = e.cached
		}
	}
	e.mu.Unlock()
	if begins {
		v.countHolding(e.partition, +1)
	}
}

// dispatch enqueues the object in the controllers that have work on it: always,
// or else only if a reconcile was skipped.
func (v visit) dispatch(always bool) {
	e := v.entry
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.tenancy
	if t == nil || (!always && !t.skipped) {
		return
	}
	t.skipped = false
	for _, c := range v.controllers {
		if c.concerned(e) {
			c.enqueue(e.key, v.priority == bulk)
		}
	}
}

// relinquish tells the controllers that the object is no longer ours, and ends
// the tenancy.
func (v visit) relinquish(ctx context.Context) {
	e := v.entry
	e.mu.Lock()
	t := e.tenancy
	var last client.Object
	var duties []duty
	if e.tenancy = nil; t != nil {
		last, duties = t.last, slices.Clone(t.duties)
	}
	e.mu.Unlock()

	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, v.logFor(e.key)), v.Config.DrainTimeout)
	defer cancel()
	for i, d := range duties {
		if d.scope != nil {
			if !d.dismissed {
				v.controllers[i].release(ctx, last)
			}
			d.scope.End()
		}
	}
	e.custody.Relinquished(v.Clock())
	if t != nil {
		v.Recorder.Forget(v.identify(last))
		v.countHolding(e.partition, -1)
	}
}

// seeOff gets the controllers' last calls made for a deleted object.
func (v visit) seeOff(ctx context.Context) outcome {
	e := v.entry
	e.mu.Lock()
	pending := slices.ContainsFunc(v.controllers, func(c *Controller) bool {
		return c.concerned(e) && !e.tenancy.duties[c.index].dismissed
	})
	e.mu.Unlock()
	if pending {
		switch e.custody.Departed(v.Clock()).Action {
		case sharding.Admit:
			v.dispatch(true)
			return outcome{action: sharding.Wait}
		case sharding.Reconcile:
			v.dispatch(false)
			return outcome{action: sharding.Wait}
		case sharding.Wait:
			return outcome{action: sharding.Wait}
		default:
			v.logFor(e.key).Info("The instance lost a deleted object before its cleanup had succeeded")
		}
	}
	v.relinquish(ctx)
	return outcome{}
}
