package dryrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"envshard.dev/envshard/internal/shadowapi"
)

// OptIn says what a build lacks that cannot be a shadow.
const OptIn = "Guard its effects outside the cluster with controller.IsShadow, and set controller.Options.AllowShadow"

// A Session is one run of a shadow: what it is to do, and what it has done.
type Session struct {
	Operator string
	Objects  []shadowapi.Object
	// Groups are the API groups of the operator's own kinds.
	Groups []string

	mu       sync.Mutex
	progress Progress
	ownKeys  []string
	// ledgers are by the ID of their reconcile. The one without has all other writes.
	ledgers    map[string]*ledger
	reconciled []shadowapi.Reconciled
	notRun     []string
}

// Progress is how far a session has come.
type Progress struct {
	// Greeted says that the build has opted in.
	Greeted    bool
	Reconciles int
	// AwaitedKind is a chosen kind that had no controller when the others had finished.
	AwaitedKind string
	Finished    bool
	// Err is why the shadow must be stopped.
	Err error
}

// Progress returns the present state.
func (s *Session) Progress() Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress
}

func (s *Session) greeted() bool { return s.Progress().Greeted }

func (s *Session) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.progress.Err == nil {
		s.progress.Err = err
	}
}

// errSilent is for a build that has asked for objects without a hello.
func errSilent(r *request) error {
	return fmt.Errorf("the command tried to %s %s before it had said that it may be a shadow. Either it is not built on this release of envshard or a later one, "+
		"or it uses the cluster before it calls controller.Options.NewManager", r.Verb, r.resource())
}

func (s *Session) ledger(id string) *ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledgers == nil {
		s.ledgers = map[string]*ledger{}
	}
	l := s.ledgers[id]
	if l == nil || s.progress.Finished {
		l = &ledger{changes: map[string]*Change{}}
	}
	// What a shadow does while it stops is not part of the result.
	if !s.progress.Finished {
		s.ledgers[id] = l
	}
	return l
}

func (s *Session) serveMessage(w http.ResponseWriter, r *http.Request) {
	var hello shadowapi.Hello
	var report shadowapi.Report
	var err error
	if r.URL.Path == shadowapi.ReportPath {
		if err = json.NewDecoder(r.Body).Decode(&report); err == nil {
			s.hear(report)
			return
		}
	} else if err = json.NewDecoder(r.Body).Decode(&hello); err == nil {
		err = s.greet(hello)
	}
	if err != nil {
		s.fail(err)
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	// If these fail the shadow has hung up, and ends by itself.
	_ = json.NewEncoder(w).Encode(shadowapi.Plan{Objects: s.Objects})
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func (s *Session) greet(hello shadowapi.Hello) error {
	switch {
	case !hello.Allowed:
		return errors.New("this build of " + hello.Operator + " has not opted in to running as a shadow. " + OptIn)
	case hello.Operator != s.Operator:
		return fmt.Errorf("the command runs the operator %q, but the objects are those of %q", hello.Operator, s.Operator)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Greeted, s.ownKeys = true, hello.OwnKeys
	return nil
}

func (s *Session) hear(report shadowapi.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.AwaitedKind = report.AwaitedKind
	if report.Reconciled != nil {
		s.reconciled = append(s.reconciled, *report.Reconciled)
		s.progress.Reconciles++
	}
	if report.Finished != nil {
		s.progress.Finished, s.notRun = true, report.Finished.NotRun
	}
}

// A Record is all that a shadow has done.
type Record struct {
	Reconciles []Reconcile
	// OwnKeys are the labels, annotations and finalizers that the library keeps on objects.
	OwnKeys []string
	NotRun  []string
}

// A Reconcile is one, with its writes. One that names no object has the writes
// that were made without a reconcile's context, or by a client of the operator's own.
type Reconcile struct {
	shadowapi.Reconciled
	Changes  []Change
	Refusals []Refusal
}

// Record returns a copy of what has happened so far.
func (s *Session) Record() Record {
	s.mu.Lock()
	record := Record{OwnKeys: s.ownKeys, NotRun: s.notRun}
	all, ledgers := append(slices.Clone(s.reconciled), shadowapi.Reconciled{}), maps.Clone(s.ledgers)
	s.mu.Unlock()
	for _, reconciled := range all {
		r := Reconcile{Reconciled: reconciled}
		if l := ledgers[r.ID]; l != nil {
			l.mu.Lock()
			for _, path := range slices.Sorted(maps.Keys(l.changes)) {
				c := l.changes[path]
				r.Changes = append(r.Changes, Change{Before: c.Before.DeepCopy(), After: c.After.DeepCopy(), Replaced: c.Replaced})
			}
			r.Refusals = slices.Clone(l.refusals)
			l.mu.Unlock()
		}
		record.Reconciles = append(record.Reconciles, r)
	}
	return record
}
