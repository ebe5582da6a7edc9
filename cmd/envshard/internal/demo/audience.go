package demo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/ui"
)

// These are the times that a person gets to read a step's title, to read what it found,
// and to look at another screen while something lasts.
const titlePause, findingsPause, lookPause = 3 * time.Second, 6 * time.Second, 20 * time.Second

// A Target is what the page of a demo is to show.
type Target struct{ Kubeconfig, CacheDir, Operator, LeaseNamespace string }

// An OpenPage returns a page that is yet to be served.
type OpenPage func(context.Context, Target) (*ui.Server, error)

// servePage serves the page until ctx ends, and returns once somebody looks at it.
func (s *stage) servePage(ctx context.Context, open OpenPage) error {
	kubeconfig, err := s.kubeconfig("viewer")
	if err != nil {
		return err
	}
	if s.page, err = open(ctx, Target{kubeconfig, s.cluster.Path("cache"), operator, leaseNamespace}); err != nil {
		return err
	}
	s.announce(ui.Caption{Title: "Start three replicas of courier in prod, and one on a laptop."})
	ctx, fail := context.WithCancelCause(ctx)
	go func() { fail(s.page.Serve(ctx)) }()
	fmt.Fprintln(s.out, "The demo starts when that page is opened.")
	return cluster.Poll(ctx, func() (bool, error) { return s.page.Visited(), nil })
}

// announce replaces the page's caption, if there is a page.
func (s *stage) announce(caption ui.Caption) {
	if s.caption = caption; s.page != nil {
		s.page.Narrate(caption)
	}
}

func (s *stage) addFinding(text string) {
	s.caption.Findings = append(slices.Clip(s.caption.Findings), text)
	s.announce(s.caption)
}

// pause gives those who follow the page some time. Without a page it returns at once.
func (s *stage) pause(ctx context.Context, length time.Duration) {
	if s.page != nil {
		select {
		case <-ctx.Done():
		case <-time.After(length):
		}
	}
}
