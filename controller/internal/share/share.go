// Package share follows which part of the objects is the instance's. It says how far the caches
// must catch up when that part grows, and gives a partitioned cache its selectors.
package share

import (
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/roster"
)

// A Share is the instance's part of the objects, as far as its caches are concerned.
type Share struct {
	config      *member.Config
	member      *member.Member
	feeds       *feed.Feeds
	sharded     *kinds.Sharded
	partitioned bool
	log         logr.Logger

	// mu guards what follows. It may be taken under a driver's lock.
	mu sync.Mutex
	// view is nil until the first Refresh.
	view *decision.View
	// worked says that some view has let the instance work.
	worked bool
	growth engine.Share
	// grown is a moment after partitions last arrived, or an environment left.
	grown feed.Mark
	// listeners are signalled when the share grows.
	listeners []chan<- struct{}
	// whole has the kinds that are watched by something that is not sharded.
	whole []schema.GroupKind
	// held counts the objects that the instance has, by partition.
	held [256]int
}

// New returns a share. It narrows the feeds only if the cache is partitioned.
func New(config *member.Config, member *member.Member, feeds *feed.Feeds, sharded *kinds.Sharded, partitioned bool, log logr.Logger) *Share {
	return &Share{config: config, member: member, feeds: feeds, sharded: sharded, partitioned: partitioned, log: log}
}

// Partitioned reports whether the caches keep only the share.
func (s *Share) Partitioned() bool { return s.partitioned }

// NotifyGrown has a channel signalled whenever partitions arrive or an environment leaves.
func (s *Share) NotifyGrown(channel chan<- struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, channel)
}

// Refresh brings the caches' selectors up to date with the latest view. It
// returns a moment after the last write by whoever had the instance's share before.
func (s *Share) Refresh() feed.Mark {
	s.mu.Lock()
	defer s.mu.Unlock()
	view := s.member.View()
	if view == s.view {
		return s.grown
	}
	grown, stale := s.growth.Update(view)
	if stale {
		// The mark comes before the selectors, so that their list counts as catching up.
		s.grown = s.feeds.Mark()
	}
	if grown {
		for _, listener := range s.listeners {
			concurrent.Signal(listener)
		}
	}
	if view.Ready() == nil {
		// Anything may have happened to the cluster while the instance could not work.
		if s.worked && s.view.Ready() != nil {
			s.feeds.Verify(s.log)
		}
		s.worked = true
	}
	s.view = view
	s.narrow()
	return s.grown
}

// Renarrow brings the selectors up to date with a controller that has come late.
func (s *Share) Renarrow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.narrow()
}

// KeepWhole makes a Partitioned cache keep all of a kind. Code that is not sharded needs every event.
func (s *Share) KeepWhole(kind schema.GroupKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.partitioned && !slices.Contains(s.whole, kind) {
		if s.whole = append(s.whole, kind); s.view != nil {
			s.narrow()
		}
	}
}

// CountHeld notes that the instance has got an object, or has given one up.
func (s *Share) CountHeld(p format.Partition, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.held[p]
	if s.held[p] += delta; !s.config.IsDefault() && (before == 0 || before+delta == 0) {
		s.narrow()
	}
}

// narrow gives a partitioned cache its selectors. They all use notin, which
// also matches objects that have no such label: the ownerless. It needs the lock.
func (s *Share) narrow() {
	if !s.partitioned {
		return
	}
	view := s.view
	others := s.partitionSelector(func(p format.Partition) bool { return !view.Retained().Has(p) })
	// Children have no holder label, because a handover would have to write
	// them. An environment that borrows takes only the partitions that it needs.
	// The default environment also keeps the others' objects, by the label that they gave them. It must see one
	// lose its marks, or it would take that for a new object, and it must see one go, to take up its followers.
	claimed, unneeded := others, others
	if !s.config.IsDefault() {
		claimed = strings.Trim(others+","+s.EnvironmentSelector(view), ",")
		unneeded = s.partitionSelector(func(p format.Partition) bool { return s.held[p] == 0 })
	}
	narrow := func(kind schema.GroupKind, selector string) {
		if !slices.Contains(s.whole, kind) {
			s.feeds.Narrow(kind, selector)
		} else if s.feeds.Narrowed(kind) {
			s.feeds.Narrow(kind, "")
		}
	}
	for _, c := range s.sharded.Claimed.All() {
		narrow(c.GVK.GroupKind(), claimed)
		for _, child := range c.Children {
			switch kind := child.GVK.GroupKind(); {
			case !s.sharded.Has(kind):
				narrow(kind, unneeded)
			case !s.sharded.IsClaimed(kind) && s.feeds.Narrowed(kind):
				// A follower has come late, and needs the whole kind.
				s.feeds.Narrow(kind, "")
			}
		}
	}
}

func (s *Share) partitionSelector(exclude func(format.Partition) bool) string {
	var names []string
	for p := range (format.Set{}).Complement().All() {
		if exclude(p) {
			names = append(names, p.String())
		}
	}
	return notIn(s.config.Profile.Keys.Partition, names)
}

// EnvironmentSelector leaves out the objects of other running environments, which hand those over themselves.
func (s *Share) EnvironmentSelector(view *decision.View) string {
	others := slices.DeleteFunc(view.Environments(roster.Running), func(name string) bool { return name == s.config.Environment })
	return notIn(s.config.Profile.Keys.Holder, others)
}

func notIn(key string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	return key + " notin (" + strings.Join(values, ",") + ")"
}

// Held returns how many objects the instance has.
func (s *Share) Held() (total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.held {
		total += n
	}
	return total
}
