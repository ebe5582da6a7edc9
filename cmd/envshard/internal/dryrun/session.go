package dryrun

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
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
	// MaxReconciles limits how often a controller reconciles an object.
	MaxReconciles int

	ledger ledger

	mu       sync.Mutex
	progress Progress
	ownKeys  []string
	// reconciled has the latest report of each reconcile, by its ID.
	reconciled map[string]shadowapi.Reconciled
	finished   shadowapi.Finished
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

func (s *Session) serveMessage(w http.ResponseWriter, r *http.Request) {
	var hello shadowapi.Hello
	var report shadowapi.Report
	var err error
	if r.URL.Path == shadowapi.ReportPath {
		if err = json.NewDecoder(r.Body).Decode(&report); err == nil {
			s.hear(report)
			if report.Known != nil {
				_ = json.NewEncoder(w).Encode(s.ledger.historyAfter(*report.Known)) // If it fails, the shadow says so.
			}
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
	_ = json.NewEncoder(w).Encode(shadowapi.Plan{Objects: s.Objects, MaxReconciles: s.MaxReconciles})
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
	s.progress.Greeted, s.ownKeys, s.reconciled = true, hello.OwnKeys, map[string]shadowapi.Reconciled{}
	return nil
}

func (s *Session) hear(report shadowapi.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.progress.Greeted:
	case report.Reconciled != nil:
		s.reconciled[report.Reconciled.ID] = *report.Reconciled
		s.progress.AwaitedKind = ""
		s.progress.Reconciles++
	case report.Finished != nil:
		s.ledger.close()
		s.progress.Finished, s.finished = true, *report.Finished
	case report.AwaitedKind != "":
		s.progress.AwaitedKind = report.AwaitedKind
	}
}

// A Record is all that a shadow has done.
type Record struct {
	shadowapi.Finished
	// Reconciles are in the order of their objects.
	Reconciles []Reconcile
	// OwnKeys are the labels, annotations and finalizers that the library keeps on objects.
	OwnKeys []string
}

// A Reconcile is all that one controller has done for one object. One that names no object
// has the writes that were made without a reconcile's context, or by a client of the operator's own.
type Reconcile struct {
	shadowapi.Reconciled
	// Changes has each object under one reconcile only, however many have written it.
	Changes  []Change
	Refusals []Refusal
}

// Record returns a copy of what has happened so far.
func (s *Session) Record() Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	record := Record{Finished: s.finished, OwnKeys: s.ownKeys}
	for _, reconciled := range s.reconciled {
		record.Reconciles = append(record.Reconciles, Reconcile{Reconciled: reconciled})
	}
	slices.SortFunc(record.Reconciles, func(a, b Reconcile) int {
		return cmp.Or(cmp.Compare(a.Object.Kind, b.Object.Kind), cmp.Compare(a.Object.Group, b.Object.Group),
			cmp.Compare(a.Object.Namespace, b.Object.Namespace), cmp.Compare(a.Object.Name, b.Object.Name), cmp.Compare(a.Controller, b.Controller))
	})
	record.Reconciles = append(record.Reconciles, Reconcile{})
	s.ledger.distribute(record.Reconciles)
	return record
}
