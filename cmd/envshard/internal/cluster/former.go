package cluster

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// Marked reports whether an object has anything of the operator's that "envshard release" takes off.
func (o Operator) Marked(object Object) bool {
	return slices.ContainsFunc(decision.DisownPatch(o.Subject(object)), func(o decision.PatchOperation) bool { return o.Op != "test" })
}

// Abandoned reports whether the operator had a kind once, and no environment that may
// be running has it now. Nobody is going to remove its finalizer from those objects.
func (s *Snapshot) Abandoned(kind format.Kind) bool {
	former := false
	for _, e := range s.Environments {
		if _, has := FindKind(e.Profile.Kinds, kind); has && (e.Presence != roster.Absent || e.Name == s.Operator.DefaultEnvironment) {
			return false
		}
		// The profile speaks only for the leader's version.
		_, had := FindKind(e.Profile.FormerKinds, kind)
		if had && s.inRollout(e) {
			return false
		}
		former = former || had
	}
	return former
}

func (s *Snapshot) inRollout(e roster.Environment) bool {
	versions := map[string]bool{}
	for _, i := range e.Instances {
		if state := s.Liveness(e.Name, i); i.Role != format.Keeping && (state == Live || state == Unconfirmed) {
			versions[i.Version] = true
		}
	}
	return len(versions) > 1
}
