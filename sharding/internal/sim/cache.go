package sim

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"envshard.dev/envshard/sharding"
)

// A cache is a process's informers. Each steward holds its own object's copy.
type cache struct {
	partitioned bool
	filter      filter
	// switching and reviewing say that a change of filter, or a review, is on its way.
	switching, reviewing bool
	namespaceRoute       string
}

// A filter is the pair of notin selectors of a Partitioned cache. The zero
// value lets everything through.
type filter struct {
	partitions sharding.Set
	holders    []string
}

func (p *process) wantedFilter() filter {
	if !p.informer.partitioned {
		return filter{}
	}
	others := slices.DeleteFunc(p.view.Environments(sharding.Staffed), func(name string) bool { return name == p.environment })
	return filter{partitions: p.view.Retained().Complement(), holders: others}
}

func (p *process) selects(f filter, o *object) bool {
	label := o.Labels[p.keys.Partition]
	if n, err := strconv.ParseUint(label, 10, 8); err == nil && f.partitions.Has(sharding.Partition(n)) {
		return false
	}
	return !slices.Contains(f.holders, o.Labels[p.keys.Holder])
}

func (p *process) startCache() {
	p.informer = cache{partitioned: p.partitioned, namespaceRoute: p.server.namespaceRoute}
	p.informer.filter = p.wantedFilter()
	p.objectWatch = watch{
		link: &p.objectLink, length: func() int { return len(p.server.objectLog) },
		deliver: func(i int) {
			c := p.server.objectLog[i]
			if c.deleted || !p.selects(p.informer.filter, c.object) {
				p.steward(c.slot).cache(nil)
			} else {
				p.steward(c.slot).cache(c.object)
			}
		},
	}
	p.listObjects()
}

func (p *process) listObjects() {
	f := p.wantedFilter()
	p.objectWatch.list(func() func() {
		objects := slices.Clone(p.server.objects)
		return func() {
			p.informer.filter = f
			for slot, o := range objects {
				if o != nil && !p.selects(f, o) {
					o = nil
				}
				p.steward(slot).cache(o)
			}
			p.followView()
		}
	})
}

// followView changes the filter, some time after the view.
func (p *process) followView() {
	if !p.informer.partitioned || p.informer.switching {
		return
	}
	if f := p.wantedFilter(); f.partitions != p.informer.filter.partitions || !slices.Equal(f.holders, p.informer.filter.holders) {
		p.informer.switching = true
		p.later(p.between(0, 300*time.Millisecond), func() {
			p.informer.switching = false
			p.listObjects()
		})
	}
}

// followNamespace is the namespaces' watch, which keeps no order with the objects'.
func (p *process) followNamespace() {
	l := &p.objectLink
	p.later(max(0, max(l.until[cut], l.until[held], l.until[stale])-p.now)+p.between(0, 200*time.Millisecond), func() {
		p.informer.namespaceRoute = p.server.namespaceRoute
		p.review()
	})
}

// cache takes an event of the informer.
func (s *steward) cache(o *object) {
	last := s.cached
	if s.cached = o; o == last {
		return
	}
	same := o != nil && last != nil && o.UID == last.UID
	if o != nil && o.DeletionTimestamp != nil && (!same || last.DeletionTimestamp == nil) {
		s.terminatingSince = s.clock()
	}
	if o != nil && (!same || o.observed != o.Generation || o.DeletionTimestamp != last.DeletionTimestamp) {
		s.request()
	}
	if same && (s.rest.action == sharding.Reconcile || s.rest.action == sharding.Ignore) && o.DeletionTimestamp == last.DeletionTimestamp &&
		maps.Equal(o.Annotations, last.Annotations) && maps.Equal(o.Labels, last.Labels) && slices.Equal(o.Finalizers, last.Finalizers) {
		return
	}
	s.rest = outcome{}
	s.enqueue()
}

// review enqueues the objects whose verdict is no longer the one they rest on.
// It runs a little late, and so can miss a view altogether.
func (p *process) review() {
	if p.informer.reviewing {
		return
	}
	p.informer.reviewing = true
	p.later(p.between(0, 100*time.Millisecond), func() {
		p.informer.reviewing = false
		p.followView()
		for _, s := range p.stewards {
			if s.restless() {
				s.enqueue()
			}
		}
	})
}

func (s *steward) restless() bool {
	if s.cached == nil || s.rest.action == "" || s.rest.action == sharding.Wait {
		return true
	}
	verdict := sharding.Decide(s.describe(s.cached), s.view, s.clock())
	return outcome{verdict.Action, verdict.Problem} != s.rest || verdict.Provisional()
}
