package loan

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// Terms say to whom objects are lent, and for how long.
type Terms struct {
	Environment string
	// Period is 0 for a loan that lasts until something else ends it.
	Period time.Duration
	// LeaseDuration and Version are the keeper's. The first defaults to production's.
	LeaseDuration time.Duration
	Version       string

	// Command starts the borrower's operator, unless it is empty. Rerun offers to run it again when it has ended.
	Command []string
	Rerun   bool
	// AlsoRead has the namespaces that the operator may read besides those of its objects.
	AlsoRead []string
	// Context is that of the loan, in the files Kubeconfigs. There are no files in a pod.
	Context     string
	Kubeconfigs []string
}

// runsHere reports whether the borrower's operator runs on this host, so that an instance on any other is somebody else's.
func (t Terms) runsHere() bool { return len(t.Command) > 0 }

// New finds what a selection names, and checks that it may be lent. It lends nothing yet. The loan must be closed.
func New(ctx context.Context, f target.Finder, s *target.Selection, terms Terms, term *terminal.Terminal) (*Loan, error) {
	t, err := f.Find(ctx, s)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // Without one, the empty name stands for this host.
	l := &Loan{
		Terms: terms, Target: t, term: term, host: host,
		void: map[string]bool{}, lent: map[types.UID]cluster.Object{}, met: map[types.UID]bool{},
	}
	// The watches serve the return too, which begins when ctx has ended. So ctx ends them only during this call.
	var watching context.Context
	watching, l.stopWatching = context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, l.stopWatching)()
	if l.observer, err = t.Connection.Observe(watching, t.Operator); err == nil {
		l.mirror, err = t.Follow(watching)
	}
	if err == nil {
		err = cmp.Or(l.checkTrust(), l.checkCommandLine(), l.completeTerms(s))
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close ends the loan's watches.
func (l *Loan) Close() { l.stopWatching() }

// checkTrust says why no loan may be made on the word of the operator's
// Leases, or returns nil. An empty loan needs trust too: its command is told to
// join those Leases.
func (l *Loan) checkTrust() error {
	switch {
	case len(l.Objects) > 0:
		return l.Operator.Trust(l.Objects...)
	case len(l.Namespaces) > 0:
		return l.Operator.Trust(l.Namespaces...)
	case l.Operator.Named, slices.ContainsFunc(l.mirror.Objects(l.Operator.Kinds...), l.Operator.Claimed):
		return nil
	default:
		return l.Operator.Distrust("no object here has a claim")
	}
}

func (l *Loan) completeTerms(s *target.Selection) error {
	snapshot, err := l.observer.Snapshot()
	if err != nil {
		return err
	}
	if l.Environment == l.Operator.DefaultEnvironment {
		return fmt.Errorf("%q is the default environment, and an operator started in it would join production. Choose another with --environment", l.Environment)
	}
	if production, _ := snapshot.Environment(l.Operator.DefaultEnvironment); len(production.Instances) > 0 {
		l.LeaseDuration = cmp.Or(l.LeaseDuration, production.Instances[0].Duration)
	}
	l.LeaseDuration = cmp.Or(l.LeaseDuration, cluster.DefaultLeaseDuration)
	switch {
	case s.OfNamespaces() && s.Selector != "" && len(s.Scopes(l.Operator.Kinds)) > 0:
		return fmt.Errorf("%s reconciles namespaces, so name those to borrow instead of selecting them", l.Operator.Name)
	case s.OfNamespaces():
		l.newcomers = labels.Everything()
	case s.Selector != "" || s.All:
		l.newcomers, err = labels.Parse(s.Selector)
	}
	return err
}
