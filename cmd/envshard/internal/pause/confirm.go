package pause

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

const (
	// hearingTimeout is longer than it takes the Lease of an instance that hears nothing to run out.
	hearingTimeout = time.Minute
	// pausesShown is how many of the pauses that stay are named.
	pausesShown = 20
)

// Confirm follows [Session.Write]. It returns once the instances have heard of a change to the
// Lease, and warns of whatever the request has left as it was.
func (s *Session) Confirm(ctx context.Context, changes []report.Change) error {
	if len(s.wide) > 0 {
		if err := s.observer.AwaitPauses(ctx, hearingTimeout); err != nil {
			return err
		}
	}
	if !s.request.Resume {
		s.warnOfUnpaused()
		return nil
	}
	snapshot, err := s.observer.Snapshot()
	if err != nil {
		return err
	}
	lines := s.stayingPauses(report.Judge{Snapshot: snapshot, ServerTime: s.request.Now})
	for _, line := range lines[:min(len(lines), pausesShown)] {
		s.Connection.Reporter().Warnf("%s", line)
	}
	if len(lines) > pausesShown {
		s.Connection.Reporter().Warnf("and more, which \"%s get\" shows", s.Invocation.Name())
	}
	switch {
	case slices.ContainsFunc(changes, func(c report.Change) bool { return c.Result == report.Resumed }):
	case len(lines) > 0:
		return errors.New("nothing was resumed. Name just what was paused, and add --force to end another person's pause")
	case slices.Contains(s.wide, ""):
		s.Connection.Reporter().Warnf("the operator was not paused as a whole. To end the pauses of single objects, run \"%s resume TYPE --all -A\"", s.Invocation.Name())
	}
	return nil
}

// warnOfUnpaused names the work that a pause of the whole operator cannot stop.
func (s *Session) warnOfUnpaused() {
	var names []string
	for _, c := range s.Operator.Controllers {
		if c.Placement == format.OnLeader && strings.Contains(c.Name, ".") { // It is named by its Go type.
			names = append(names, terminal.Shorten(c.Name, 64))
		}
	}
	if slices.Contains(s.wide, "") && len(names) > 0 {
		s.Connection.Reporter().Warnf("these Runnables are no controllers, so they go on: %s", terminal.List(names, 10))
	}
}

// stayingPauses words the pauses that still hold, so that a resume does not seem to have done more than it has.
func (s *Session) stayingPauses(judge report.Judge) []string {
	lines := sets.Set[string]{}
	for _, p := range judge.WidePauses() {
		if slices.Contains(s.wide, "") || slices.ContainsFunc(s.wide, p.Covers) {
			lines.Insert("this stays paused: " + p.Describe())
		}
	}
	for _, object := range s.Objects {
		if value, written := s.after[object.UID]; written {
			object.Annotations = map[string]string{s.Operator.Keys.Pause(): value}
		}
		for _, p := range judge.PausesOf(object, s.Operator.DefaultEnvironment) {
			if p.Of == report.OfObject {
				lines.Insert(fmt.Sprintf("%s stays paused, %s", object, p.Describe()))
			} else {
				lines.Insert("this stays paused: " + p.Describe())
			}
		}
	}
	return sets.List(lines)
}
