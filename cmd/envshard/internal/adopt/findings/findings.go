// Package findings finds what makes a reconciler unfit to run in several processes.
package findings

import (
	"cmp"
	"go/token"
	"slices"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// A Rule is a kind of finding.
type Rule string

// The rules.
const (
	SharedState Rule = "shared-state"
	Gauge       Rule = "gauge"
	Goroutine   Rule = "goroutine"
	OwnClient   Rule = "own-client"
	Context     Rule = "context"
)

var advice = map[Rule]struct{ harm, fix string }{
	SharedState: {
		"Each instance has memory of its own, so this no longer covers every object, and is out of date for one that moves away and back.",
		"Keep it in the cluster, such as in the object's status, or work it out in each reconcile.",
	},
	Gauge: {
		"After the object has moved, its old owner goes on serving the last value beside the new owner's.",
		"Use controller.Lifecycle and delete the series in Released, or collect the values from the cache on the leader.",
	},
	Goroutine: {
		"An object moves once its reconcile has returned, so this work would go on beside the next owner's.",
		"Wait for it before the reconcile returns, or do the work in steps with RequeueAfter.",
	},
	OwnClient: {
		"Its requests are neither fenced nor traced, and it sees the library's labels and annotations, which it may copy or erase.",
		"Make it from mgr.GetConfig().",
	},
	Context: {
		"The call is not cancelled when the object must move, so it holds up the move, and it is missing from the reconcile's trace.",
		"Pass the reconcile's context.",
	},
}

// A Finding is one thing that one controller does.
type Finding struct {
	Rule       Rule   `json:"rule"`
	File       string `json:"file"`
	Line       int    `json:"line"`
	Controller string `json:"controller"`
	Message    string `json:"message"`
	// Variable is the field or variable through which the memory or the gauge is
	// reached. A comment on its declaration accepts all its findings.
	Variable string `json:"variable,omitempty"`
	// Path has the functions that lead to it, from Reconcile on.
	Path []string `json:"path"`
	Harm string   `json:"harm"`
	Fix  string   `json:"fix"`
	// Mended says that the command's changes put it right.
	Mended bool `json:"mended,omitempty"`
	// Reason is that of the comment that accepts it.
	Reason string `json:"reason,omitempty"`

	// Pos is where it is, and Call the call there, if the rule is about one.
	Pos  token.Pos           `json:"-"`
	Call ssa.CallInstruction `json:"-"`
}

// Unsafe reports whether the finding could make its controller wrong if that
// were sharded. A missing context cannot: the fence does not depend on it.
func (f *Finding) Unsafe() bool { return f.Rule != Context && !f.Mended && f.Reason == "" }

// A Worker is code that the manager calls: a controller's reconciler, or a Runnable.
type Worker struct {
	Name string
	// Roots are the functions that are called.
	Roots []*ssa.Function
	// Released are those of them that run when an object moves away.
	Released []*ssa.Function
	// Runnable says that it is never sharded. Only what it leaves in memory for a controller matters.
	Runnable bool
}

// Find returns the findings of each worker, in the order of the source. configs
// are what the operator's managers were made from.
func Find(p *program.Program, comments *Comments, workers []Worker, configs []ssa.Value) [][]*Finding {
	clients := findOwnClients(p, configs)
	scans := make([]*scan, len(workers))
	for i, worker := range workers {
		s := &scan{Program: p, Worker: worker, comments: comments, reach: p.Reach(worker.Roots, nil)}
		s.findWrites()
		if !worker.Runnable {
			s.findGauges()
			s.findGoroutines()
			s.findContexts()
			s.findUsesOf(clients)
		}
		scans[i] = s
	}
	found := make([][]*Finding, len(workers))
	for i, s := range scans {
		if !s.Runnable {
			s.findReadsOfOthers(scans)
			slices.SortStableFunc(s.found, func(a, b *Finding) int { return p.Compare(a.Pos, b.Pos) })
			found[i] = s.found
		}
	}
	return found
}

// A scan is the search of one worker's code.
type scan struct {
	*program.Program
	Worker
	comments *Comments
	reach    *program.Reach

	found []*Finding
	// awaited are the goroutines that end with the reconcile.
	awaited []*ssa.Function
	// reads has the first read of each piece of long-lived memory, and writes has those that no comment accepts.
	reads, writes []access
}

// report adds a finding at pos, which the worker gets to in the function fn. A
// comment may accept it there, or where one of the variables is declared.
func (s *scan) report(rule Rule, fn *ssa.Function, pos token.Pos, message string, through ...variable) *Finding {
	path, lastCall := s.reach.Path(fn)
	pos = cmp.Or(pos, lastCall, fn.Pos())
	position := s.Fset.PositionFor(pos, false)
	f := &Finding{
		Rule: rule, File: position.Filename, Line: position.Line, Controller: s.Name, Message: message,
		Path: path, Harm: advice[rule].harm, Fix: advice[rule].fix, Pos: pos,
		Reason: s.comments.accepted(rule, pos),
	}
	for _, v := range through {
		f.Variable, f.Reason = cmp.Or(f.Variable, v.name), cmp.Or(f.Reason, s.comments.accepted(rule, v.pos))
	}
	// One finding to a line is enough, unless each is to be mended.
	if i := slices.IndexFunc(s.found, func(other *Finding) bool {
		return other.Rule == rule && other.File == f.File && other.Line == f.Line && (other.Pos == pos || rule != Context && rule != OwnClient)
	}); i >= 0 {
		if f.Reason == "" {
			s.found[i].Reason = ""
		}
		return s.found[i]
	}
	s.found = append(s.found, f)
	return f
}

// functionsOf returns the functions that a value may be.
func (s *scan) functionsOf(v ssa.Value) []*ssa.Function {
	return program.Sources[*ssa.Function](s.Program, v)
}
