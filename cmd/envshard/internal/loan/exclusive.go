package loan

import (
	"context"
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// exclusive returns an error if another host uses the environment. Its
// instances share all that is lent to it, so each would get the other's objects.
// The same holds for two commands on this host, which may not even see each other's namespaces.
func (l *Loan) exclusive(ctx context.Context) error {
	if err := l.observer.Refresh(ctx); err != nil {
		return err
	}
	rivals := func(s *cluster.Snapshot, state cluster.Liveness) []roster.Instance {
		environment, _ := s.Environment(l.Environment)
		return slices.DeleteFunc(slices.Clone(environment.Instances), func(i roster.Instance) bool {
			return !l.isRival(i) || s.Liveness(l.Environment, i) != state
		})
	}
	snapshot, err := l.observer.Settle(ctx, func(s *cluster.Snapshot) bool {
		return len(rivals(s, cluster.Live)) > 0 || len(rivals(s, cluster.Unconfirmed)) == 0
	})
	if err != nil {
		return err
	}
	switch live := rivals(snapshot, cluster.Live); {
	case len(live) == 0:
		return nil
	case live[0].Host == l.host:
		return fmt.Errorf("another \"envshard borrow\" on this host lends to %q, and each build would get some of the other's objects. Choose another name with --environment", l.Environment)
	default:
		return fmt.Errorf("the environment %q is in use on the host %q, and each of you would get some of the other's objects. Choose another with --environment",
			l.Environment, terminal.Shorten(live[0].Host, 64))
	}
}

func (l *Loan) isRival(i roster.Instance) bool {
	isKeeper := i.Role == format.Keeping
	if i.Host != l.host {
		return isKeeper || l.runsHere()
	}
	return isKeeper && l.runsHere() && (l.keeper == nil || i.ID != l.keeper.reference.Token)
}
