package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

var errUnchanged = errors.New("there is nothing to write")

// Paused reports whether a namespace, or the whole operator, is paused.
func (s *Snapshot) Paused(namespace string) bool {
	return slices.ContainsFunc(s.Pauses.At(s.serverTime), func(p format.Pause) bool { return p.Covers(namespace) })
}

// EditPauses changes the pauses of namespaces and of the whole operator. edit may be called
// several times, and says whether there is anything to write.
func (o *Observer) EditPauses(ctx context.Context, dryRun DryRun, edit func(format.Pauses) (_ format.Pauses, changed bool)) error {
	err := o.write(ctx, func(r *roster.Roster) (lease.Request, error) {
		stored, _, unreadable := r.Pauses() // Those that cannot be read pause nothing, and are replaced.
		next, changed := edit(stored)
		if (!changed && unreadable == nil) || dryRun != NoDryRun {
			return lease.Request{}, errUnchanged
		}
		return r.SetPauses(next), nil
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

// AwaitPauses returns once every instance that works has heard of the pauses as they are now.
func (o *Observer) AwaitPauses(ctx context.Context, timeout time.Duration) error {
	defer o.term.EndProgress()
	deadline := time.Now().Add(timeout)
	return Poll(ctx, func() (bool, error) {
		s, err := o.Confirm(ctx)
		if err != nil {
			return false, err
		}
		var deaf []string
		for environment, i := range s.Instances() {
			if state := s.Liveness(environment, i); i.CanPauseAll && i.Role == format.Working && (state == Live || state == Unconfirmed) && i.PausesHeard != s.pausesVersion {
				deaf = append(deaf, fmt.Sprintf("%s of %q", i.ID, environment))
			}
		}
		switch {
		case len(deaf) == 0:
			return true, nil
		case time.Now().After(deadline):
			return false, fmt.Errorf("it is stored, but after %s these instances have yet to hear of it: %s", terminal.Duration(timeout), terminal.List(deaf, 5))
		}
		o.term.Progressf("Waiting for %s to hear of it", terminal.Count(len(deaf), "instance"))
		return false, nil
	})
}

// Personal reports whether a pause is a known user's, so that others need --force to end it.
func Personal(p format.Pause) bool { return p.By != "" && p.Quarantine == format.Quarantine{} }
