package pause

import (
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Request is what one user asks for.
type Request struct {
	// Pause is the one to add. To resume, only its By counts.
	format.Pause
	Resume bool
	// Force lets a resume end other people's pauses too.
	Force bool
	Now   time.Time
}

// Apply returns the pauses after the request, and whether it changes any. It goes only by
// those of one namespace, which is empty for an object's own and for the whole operator's.
func (r Request) Apply(stored format.Pauses, namespace string) (_ format.Pauses, changed bool) {
	current := stored.At(r.Now)
	if !r.Resume {
		r.Namespace = namespace
		next := current.With(r.Pause)
		return next, !slices.Equal(next, current)
	}
	own := func(p format.Pause) bool { return p.Namespace == namespace && p.By == r.By }
	ends := own
	switch {
	case r.Force:
		ends = func(p format.Pause) bool { return p.Namespace == namespace }
	case !slices.ContainsFunc(current, own):
		// A quarantine is nobody's, and a plain annotation does not say whose it is. Whoever
		// has no pause of their own there can only mean those.
		ends = func(p format.Pause) bool { return p.Namespace == namespace && !cluster.Personal(p) }
	}
	next := slices.DeleteFunc(slices.Clone(current), ends)
	return next, len(next) != len(current)
}
