// Package pause pauses and resumes objects, namespaces and whole operators. An object's pause is
// an annotation. The others are in one Lease, so they cover the objects that come later.
package pause

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// A Session carries out one request.
type Session struct {
	target.Target
	request  Request
	observer *cluster.Observer
	// wide has the namespaces to pause, if any. The empty name stands for the whole operator.
	wide []string

	mu sync.Mutex
	// after has the pause annotation that each object was given, or was found to have already.
	after map[types.UID]string
}

// Prepare finds what a selection names, and fills in who asks and when. A pause lasts
// for length, unless that is 0. It fails if an instance would not honour the pause.
func Prepare(ctx context.Context, f target.Finder, selection *target.Selection, r Request, length time.Duration) (_ *Session, err error) {
	s := &Session{after: map[types.UID]string{}}
	if err := s.find(ctx, f, selection); err != nil {
		return nil, err
	}
	if s.observer, err = s.Connection.Observe(ctx, s.Operator); err != nil {
		return nil, err
	}
	if !r.Resume && len(s.wide) > 0 {
		if err := s.observer.Require(ctx, s.Operator.Environments, "pause a namespace or an operator", func(i roster.Instance) bool { return i.CanPauseAll }); err != nil {
			return nil, err
		}
	}
	r.Now = s.Connection.ServerTime().UTC().Round(time.Second)
	if r.Since = r.Now; length > 0 {
		r.Until = r.Now.Add(length)
	}
	r.By, err = s.Connection.User(ctx)
	s.request = r
	return s, err
}

func (s *Session) find(ctx context.Context, f target.Finder, selection *target.Selection) error {
	operators, err := f.Operators(ctx)
	if err != nil {
		return err
	}
	if selection.All && selection.AllNamespaces && len(selection.Refs) == 0 {
		s.Target, err = f.Only(operators)
		s.wide = []string{""}
		return err
	}
	if s.Target, err = f.Choose(ctx, operators, selection); err != nil {
		return err
	}
	for _, namespace := range s.Namespaces {
		s.wide = append(s.wide, namespace.Name)
	}
	return s.NonEmpty()
}

// Write returns what became of each thing that it got to, also beside an error.
func (s *Session) Write(ctx context.Context, dryRun cluster.DryRun) ([]report.Change, error) {
	if len(s.wide) == 0 {
		return s.writeObjects(ctx, s.Objects, dryRun)
	}
	changes, err := s.writeLease(ctx, dryRun)
	if err != nil {
		return nil, err
	}
	// The objects in a namespace get no pause of their own. The namespace does, if the operator reconciles it.
	_, err = s.writeObjects(ctx, slices.DeleteFunc(slices.Clone(s.Objects), func(object cluster.Object) bool { return object.Namespace != "" }), dryRun)
	return changes, err
}

// result is that of something that the request changes.
func (s *Session) result() report.Result {
	if s.request.Resume {
		return report.Resumed
	}
	return report.Paused
}

// writeLease changes the pauses of all the namespaces in one write.
func (s *Session) writeLease(ctx context.Context, dryRun cluster.DryRun) ([]report.Change, error) {
	if dryRun == cluster.ServerDryRun {
		return nil, errors.New("the API server cannot be asked about the pause of a namespace or an operator: use --dry-run=client")
	}
	changes := make([]report.Change, len(s.wide))
	err := s.observer.EditPauses(ctx, dryRun, func(pauses format.Pauses) (_ format.Pauses, anyChanged bool) {
		for i, namespace := range s.wide {
			changes[i] = report.Change{Object: report.Reference{Kind: "Namespace", Name: namespace}, Result: report.Unchanged}
			if namespace == "" {
				changes[i].Object = report.Reference{Kind: "Operator", Name: s.Operator.Name}
			}
			var changed bool
			if pauses, changed = s.request.Apply(pauses, namespace); changed {
				changes[i].Result, anyChanged = s.result(), true
			}
		}
		return pauses, anyChanged
	})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w. This takes a developer's Roles. Without those, use --all -n NAMESPACE for the objects that exist now", err)
	}
	return changes, err
}

func (s *Session) writeObjects(ctx context.Context, objects []cluster.Object, dryRun cluster.DryRun) ([]report.Change, error) {
	key := s.Operator.Keys.Pause()
	return s.Edit(ctx, "Writing", objects, dryRun, report.Change{Result: s.result()}, func(object cluster.Object) (decision.Patch, error) {
		pauses, changed := s.request.Apply(format.ParsePauses(object.Annotations[key]), "")
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.after[object.UID] = pauses.String(); !changed {
			return nil, nil
		}
		return decision.AnnotatePatch(s.Operator.Subject(object), key, pauses.String()), nil
	})
}
