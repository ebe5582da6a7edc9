package member

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
)

// maxFormerKinds keeps the profile small for an operator whose kinds come and go.
const maxFormerKinds = 64

// succeeding returns the profile that a leader whose own is p writes in place of the stored one.
func succeeding(p, stored *format.Profile, defaultEnvironment string) format.Profile {
	next := *p
	next.DefaultEnvironment, next.Yields = defaultEnvironment, defaultEnvironment != p.DefaultEnvironment
	for _, kinds := range [][]format.Kind{stored.Kinds, stored.FormerKinds} {
		for _, kind := range kinds {
			current := slices.ContainsFunc(p.Kinds, func(k format.Kind) bool { return k.Group == kind.Group && k.Kind == kind.Kind })
			if !current && len(next.FormerKinds) < maxFormerKinds {
				next.FormerKinds = append(next.FormerKinds, kind)
			}
		}
	}
	return next
}

func sameWork(p, other *format.Profile) bool {
	return slices.Equal(p.Kinds, other.Kinds) && slices.Equal(p.Controllers, other.Controllers) &&
		p.DefaultEnvironment == other.DefaultEnvironment && p.Yields == other.Yields
}

func shardedControllers(p *format.Profile) (n int) {
	for _, c := range p.Controllers {
		if c.Placement != format.OnLeader && c.Placement != format.Everywhere {
			n++
		}
	}
	return n
}
