package sim

import (
	"slices"
	"strconv"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// An informer is a process's cache. Each entry holds its own name's copy.
type informer struct {
	// stuck says that a restore has silenced its watch.
	stuck bool
	// listed says that the first list is over.
	listed      bool
	partitioned bool
	selector    selector
	// listeners has the driver's, and then each controller's.
	listeners []listener

	share engine.Share
	// grownAt is when the share last needed a catch-up. The store shows every
	// write from before freshAt. Both are serial numbers of the agenda.
	grownAt, freshAt uint64
	// check is the catch-up under way, or nil.
	check *check

	// switching and reviewing say that a change of selector, or a review, is on its way.
	switching, reviewing bool
	// knowsNamespace is false while the objects' watch is ahead of the namespaces'.
	knowsNamespace bool
	namespaceRoute string
}

// A check is a list whose only use is to tell when the store has caught up.
type check struct {
	beganAt uint64
	// length is that of the server's log at the list, or -1 until it is answered.
	length int
}

// A selector is the pair of notin selectors of a Partitioned cache. The zero
// value lets everything through.
type selector struct {
	partitions format.Set
	holders    []string
}

func (p *process) wantedSelector() selector {
	if !p.informer.partitioned {
		return selector{}
	}
	s := selector{partitions: p.view.Retained().Complement()}
	if p.environment != defaultEnvironment {
		s.holders = p.otherEnvironments()
	}
	return s
}

func (p *process) otherEnvironments() []string {
	return slices.DeleteFunc(p.view.Environments(roster.Running), func(name string) bool { return name == p.environment })
}

func (p *process) selectorIsOld() bool {
	wanted, have := p.wantedSelector(), p.informer.selector
	return wanted.partitions != have.partitions || !slices.Equal(wanted.holders, have.holders)
}

// fits reports whether an object passes the author's own selector.
func (w *world) fits(o *object) bool { return w.filter == "" || o.Labels[filterLabel] == "yes" }

func (p *process) selects(o *object) bool {
	s, label := p.informer.selector, o.Labels[p.keys.Partition]
	if label != "" && p.informer.partitioned {
		if n, err := strconv.ParseUint(label, 10, 8); err == nil && s.partitions.Has(format.Partition(n)) {
			return false
		}
	}
	return p.fits(o) && (len(s.holders) == 0 || !slices.Contains(s.holders, o.Labels[p.keys.Holder]))
}

// startInformer follows the first list of the Leases.
func (p *process) startInformer() {
	p.informer.listeners = make([]listener, 1+len(p.controllers))
	p.informer.knowsNamespace, p.informer.namespaceRoute = !p.oneIn(8), p.server.namespaceRoute
	p.objectWatch = watch{link: &p.objectLink, length: func() int { return len(p.server.objectLog) }, deliver: p.deliver}
	p.listObjects()
}

// deliver takes one entry of the server's log. An object that leaves the
// selectors looks exactly like one that is deleted.
func (p *process) deliver(index int) {
	c := p.server.objectLog[index]
	switch e := p.entry(c.slot); {
	case !c.deleted && p.selects(c.object):
		e.put(c.object)
	case e.stored != nil:
		last := *e.stored
		last.ResourceVersion, last.revision = c.ResourceVersion, c.revision
		e.drop(&last)
	}
	p.finishCheck()
}

func (p *process) listObjects() {
	s, began := p.wantedSelector(), p.mark()
	p.objectWatch.list(func() func() {
		objects := slices.Clone(p.server.objects)
		return func() {
			p.informer.selector, p.informer.freshAt = s, max(p.informer.freshAt, began)
			for slot, o := range objects {
				e := p.entry(slot)
				listed := o != nil && p.selects(o)
				// A reflector's own list shows a recreated object as a mere update.
				if e.stored != nil && (!listed || (o.UID != e.stored.UID && p.informer.partitioned)) {
					e.drop(e.stored)
				}
				if listed && o != e.stored {
					e.put(o)
				}
			}
			p.informer.listed = true
			p.followView()
			if p.informer.check != nil {
				p.informer.check = nil
				p.review()
			}
		}
	})
}

// viewChanged is called with each new view.
func (p *process) viewChanged() {
	if p.informer.listeners == nil {
		p.startInformer()
	}
	grown, stale := p.informer.share.Update(p.view)
	if stale {
		p.informer.grownAt = p.mark()
	}
	if grown {
		p.sweep()
	}
	p.review()
}

// review tells every machine that the view has changed. It runs a little late,
// and so can miss a view altogether.
func (p *process) review() {
	if p.informer.reviewing || p.informer.listeners == nil {
		return
	}
	p.informer.reviewing = true
	p.later(p.between(0, 100*time.Millisecond), func() {
		p.informer.reviewing = false
		p.followView()
		p.unclaimed.reviews.add(0)
		for _, e := range p.entries {
			if e.tracker != nil {
				e.tell(engine.ViewChanged{})
			}
		}
	})
}

// followView changes the selector, some time after the view.
func (p *process) followView() {
	if p.informer.partitioned && !p.informer.switching && p.selectorIsOld() {
		p.informer.switching = true
		p.later(p.between(0, 300*time.Millisecond), func() {
			p.informer.switching = false
			p.listObjects()
		})
	}
}

// followNamespace is the namespaces' watch, which keeps no order with the objects'.
func (p *process) followNamespace() {
	p.later(p.objectLink.silence()+p.between(0, 200*time.Millisecond), func() {
		p.informer.knowsNamespace, p.informer.namespaceRoute = true, p.server.namespaceRoute
		p.review()
	})
}

// awaitCache reports whether the store has caught up with the process's share.
// If not, it gets the object a turn or a review.
func (e *entry) awaitCache() bool {
	in := &e.informer
	switch {
	case in.grownAt < in.freshAt && !e.selectorIsOld():
		return true
	case e.oneIn(2):
		e.turns.add(0)
	case in.check == nil:
		c := &check{beganAt: e.mark(), length: -1}
		in.check = c
		e.persist(func() { c.length = len(e.server.objectLog) }, e.finishCheck)
	}
	return false
}

func (p *process) finishCheck() {
	if in := &p.informer; in.check != nil && in.check.length >= 0 && p.objectWatch.next >= in.check.length {
		in.freshAt, in.check = max(in.freshAt, in.check.beganAt), nil
		p.review()
	}
}

// sweep lists the objects that are outside the author's selector and have marks of ours.
func (p *process) sweep() {
	if p.filter == "" || p.keeper {
		return
	}
	partitions, hidden := p.view.Partitions(), p.otherEnvironments()
	var objects []*object
	p.persist(func() { objects = slices.Clone(p.server.objects) }, func() {
		for _, o := range objects {
			if o != nil && !p.fits(o) && p.kind.Marked(o) && partitions.Has(p.partitionOf(o.Name)) &&
				(p.environment == defaultEnvironment || !slices.Contains(hidden, o.Labels[p.keys.Holder])) {
				p.entry(o.slot).tell(engine.StrayListed{})
			}
		}
	})
}

// persist repeats a read until it is answered.
func (p *process) persist(serve, then func()) {
	p.objectLink.call(func() error {
		serve()
		return nil
	}, func(err error) {
		if err != nil {
			p.later(p.duration/15, func() { p.persist(serve, then) })
		} else {
			then()
		}
	})
}
