package steward

import (
	"slices"
	"strings"

	"envshard.dev/envshard/sharding"
)

// Narrow gives a partitioned cache the selectors for the latest view. They all
// use notin, which also matches objects that have no such label: the ownerless.
func (in *Instance) Narrow() {
	if !in.Partitioned {
		return
	}
	in.narrowing.Lock()
	defer in.narrowing.Unlock()
	view := in.Member.View()
	others := slices.Collect(view.Retained().Complement().All())
	// Children have no holder label, because a handover would have to write
	// them. An environment that borrows takes only the partitions that it needs.
	unneeded := others
	if !in.Config.IsDefault() {
		unneeded = slices.DeleteFunc(slices.Collect(sharding.Set{}.Complement().All()), in.holdsIn)
	}
	for _, s := range in.Stewards {
		in.Feeds.Narrow(s.GVK.GroupKind(), and(in.partitionSelector(others), in.environmentSelector(view)))
		for _, child := range s.Children {
			if in.StewardOf(child.GVK.GroupKind()) == nil {
				in.Feeds.Narrow(child.GVK.GroupKind(), in.partitionSelector(unneeded))
			}
		}
	}
}

func (in *Instance) partitionSelector(excluded []sharding.Partition) string {
	names := make([]string, len(excluded))
	for i, p := range excluded {
		names[i] = p.String()
	}
	return notIn(in.Config.Profile.Keys.Partition, names)
}

// environmentSelector leaves out what other environments can hand over themselves.
func (in *Instance) environmentSelector(view *sharding.View) string {
	others := slices.DeleteFunc(view.Environments(sharding.Staffed), func(name string) bool { return name == in.Config.Environment })
	return notIn(in.Config.Profile.Keys.Holder, others)
}

func notIn(key string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	return key + " notin (" + strings.Join(values, ",") + ")"
}

func and(a, b string) string { return strings.Trim(a+","+b, ",") }

func (in *Instance) holdsIn(p sharding.Partition) bool {
	return slices.ContainsFunc(in.Stewards, func(s *Steward) bool {
		s.mu.RLock()
		defer s.mu.RUnlock()
		return s.holdings[p] > 0
	})
}

func (s *Steward) countHolding(p sharding.Partition, delta int) {
	s.mu.Lock()
	before := s.holdings[p]
	s.holdings[p] += delta
	s.mu.Unlock()
	if len(s.Children) > 0 && (before == 0 || before+delta == 0) {
		s.Narrow()
	}
}
