package member

import (
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// A rolloutRunner runs [rollout.Step], when the member leads the default environment.
type rolloutRunner struct {
	*self
	outbox *outbox
	views  *decision.Builder

	// memory is what it has watched under one version of the canary's Lease.
	memory  rollout.Memory
	version string
}

func newRolloutRunner(s *self, out *outbox, views *decision.Builder) *rolloutRunner {
	return &rolloutRunner{self: s, outbox: out, views: views}
}

// carryOut writes the canary's Lease when its rollout has news. The write is a
// compare-and-swap, so it never undoes what a person or another leader has decided since.
func (r *rolloutRunner) carryOut(cutOff bool, now lease.Instant) {
	stored, view := r.roster.StoredCanary(), r.views.Last()
	if cutOff || view.Paused(stored.Plan.Namespace) || !view.Leader() || !view.IsDefault() || stored.Unreadable != nil {
		// It cannot tell how the canary does meanwhile, so that time must not count as watched.
		r.memory, r.version = rollout.Memory{}, ""
		return
	}
	if r.version != stored.Lease.Version {
		r.memory, r.version = rollout.Memory{}, stored.Lease.Version
	}
	facts := rollout.Facts{InEffect: view.Canary().Percent > 0, Now: now.Monotonic, Time: time.Unix(0, int64(now.Wall))}
	for _, e := range r.roster.All() {
		if e.Name != r.config.Environment && (e.Name == stored.Environment || e.OffersPlan()) {
			facts.Others = append(facts.Others, r.roster.Figures(e.Name, now))
		}
	}
	if len(facts.Others) == 0 && stored.Environment == "" {
		return
	}
	facts.Default = r.roster.Figures(r.config.Environment, now)
	var next *rollout.Canary
	if next, r.memory = rollout.Step(stored.Canary, r.memory, facts); next == nil {
		return
	}
	if request, err := r.roster.SetCanary(*next); err == nil { // Step makes a valid record of a valid one.
		r.outbox.send(Write{Request: request, Reason: "the canary " + next.Describe(), purpose: toMaintain}, now)
	}
}
