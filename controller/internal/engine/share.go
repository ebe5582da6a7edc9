package engine

import (
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/roster"
)

// A Share follows the instance's part of the objects from view to view.
type Share struct {
	// epoch is the latest that has been seen.
	epoch uint32
	// working is the number of environments that have a working instance.
	working int
}

// Update takes the next view. grown says that objects may have come to the
// instance, with a partition or from an environment that has left. stale says
// that their last owner may have written them after the informers' first lists,
// so that the cache must catch up.
func (s *Share) Update(view *decision.View) (grown, stale bool) {
	last := *s
	s.working = len(view.Environments(roster.Running))
	for p := range view.Partitions().All() {
		s.epoch = max(s.epoch, view.Epoch(p))
	}
	arrived, left := s.epoch > last.epoch, s.working < last.working
	return arrived || left, left || (arrived && s.epoch != decision.ColdStart)
}
