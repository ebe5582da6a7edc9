package steward

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/sharding"
)

// review enqueues the objects whose verdict may have changed with the view, or
// with time: grace periods end, and repairs become due.
func (s *Steward) review(ctx context.Context) {
	ticker := time.NewTicker(min(time.Second, s.Config.LeaseDuration/10))
	defer ticker.Stop()
	var last *sharding.View
	for everything := true; ; {
		view := s.Member.View()
		if view != last {
			s.Narrow()
			s.noteAcquired(last, view)
			last = view
		}
		for _, e := range s.all() {
			if s.restless(e, view, everything) {
				s.enqueue(e.key, bulk)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-s.reviews:
			everything = true
		case <-ticker.C:
			everything = false
		}
	}
}

func (s *Steward) restless(e *entry, view *sharding.View, everything bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.rest.action == sharding.Wait:
		return true
	case e.rest.action == "" || e.cached == nil:
		return everything
	case !everything && (e.rest.problem == "" || e.cached.GetDeletionTimestamp() == nil):
		return false
	}
	route, _ := s.Routes.Cached(e.key.Namespace)
	verdict := sharding.Decide(s.describe(e, e.cached, route), view, s.Clock())
	return outcome{verdict.Action, verdict.Problem} != e.rest || verdict.Provisional()
}

// describe needs the entry's lock.
func (s *Steward) describe(e *entry, object client.Object, namespaceRoute string) sharding.Object {
	return sharding.Object{
		Meta: object, Partition: e.partition, NamespaceRoute: namespaceRoute,
		Keys: &s.Config.Profile.Keys, Finalized: s.finalized, TerminatingSince: e.terminatingSince,
	}
}
