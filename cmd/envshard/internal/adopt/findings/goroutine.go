package findings

import (
	"go/token"
	"slices"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

const (
	errgroup = "golang.org/x/sync/errgroup"
	wait     = "k8s.io/apimachinery/pkg/util/wait"
)

// findGoroutines reports the work that the reconcile starts, and neither waits for nor ends.
func (s *scan) findGoroutines() {
	// A wait counts only if the reconcile itself does it.
	waits := waitsIn(s.Reach(s.Roots, s.background()).Functions)
	awaited := func(signal ssa.Value) bool {
		return slices.ContainsFunc(waits, func(w ssa.Value) bool { return s.SameValue(w, signal) })
	}
	for call := range program.Calls(s.reach.Functions...) {
		name := program.Called(call)
		message := ""
		if start, ok := call.(*ssa.Go); ok {
			body := s.Reach(s.started(start), nil).Functions
			if !slices.ContainsFunc(signalsIn(body), awaited) && !s.endedOnReturn(start) {
				message = "starts a goroutine that the reconcile does not wait for"
			} else {
				s.awaited = append(s.awaited, s.started(start)...)
			}
		} else if startsInGroup(name) && awaited(call.Common().Args[0]) {
			s.awaited = append(s.awaited, s.started(call)...)
		} else if startsInGroup(name) {
			message = "starts a goroutine in a group that the reconcile does not wait for"
		} else if name.Is("time", "AfterFunc") && !s.stopped(call) {
			message = "sets a timer that may fire after the reconcile"
		} else if schedules(name) {
			message = "schedules a job that runs after the reconcile"
		}
		if message != "" {
			s.report(Goroutine, call.Parent(), call.Pos(), message)
		}
	}
}

func startsInGroup(name program.Name) bool {
	return name.Is("sync", "WaitGroup.Go") || name.Is(errgroup, "Group.Go", "Group.TryGo") ||
		name.Is(wait, "Group.Start", "Group.StartWithChannel", "Group.StartWithContext")
}

func schedules(name program.Name) bool {
	return name.In("github.com/robfig/cron") && slices.Contains([]string{"AddFunc", "AddJob", "Schedule"}, name.Func)
}

// started returns the functions that a call runs beside its caller, now or later.
func (s *scan) started(call ssa.CallInstruction) (functions []*ssa.Function) {
	_, statement := call.(*ssa.Go)
	if name := program.Called(call); !statement && !startsInGroup(name) && !schedules(name) && !name.Is("time", "AfterFunc") {
		return nil
	}
	for _, callback := range s.Callbacks(call) {
		functions = append(functions, callback.Function)
	}
	return append(functions, s.Callees(call)...)
}

// background returns the functions that any call of the worker starts.
func (s *scan) background() map[*ssa.Function]bool {
	started := map[*ssa.Function]bool{}
	for call := range program.Calls(s.reach.Functions...) {
		for _, fn := range s.started(call) {
			started[fn] = true
		}
	}
	return started
}

// waitsIn returns the groups and channels that some functions wait on. A select
// does not count, since it may give up.
func waitsIn(functions []*ssa.Function) (waits []ssa.Value) {
	for instruction := range program.Instructions[ssa.Instruction](functions...) {
		switch in := instruction.(type) {
		case *ssa.UnOp:
			if in.Op == token.ARROW {
				waits = append(waits, in.X)
			}
		case ssa.CallInstruction:
			if name := program.Called(in); name.Func == "Wait" && name.In("sync", errgroup, wait) && len(in.Common().Args) > 0 {
				waits = append(waits, in.Common().Args[0])
			}
		}
	}
	return waits
}

// signalsIn returns the groups and channels by which some functions say that they are done.
func signalsIn(functions []*ssa.Function) (signals []ssa.Value) {
	for instruction := range program.Instructions[ssa.Instruction](functions...) {
		switch in := instruction.(type) {
		case *ssa.Send:
			signals = append(signals, in.Chan)
		case *ssa.Select:
			for _, state := range in.States {
				if state.Send != nil {
					signals = append(signals, state.Chan)
				}
			}
		case ssa.CallInstruction:
			if name := program.Called(in); name.Is("sync", "WaitGroup.Done") || name.Is("builtin", "close") {
				signals = append(signals, in.Common().Args[0])
			}
		}
	}
	return signals
}

// endedOnReturn reports whether a goroutine is given a context or a channel that its starter ends in a defer.
func (s *scan) endedOnReturn(start *ssa.Go) bool {
	given := slices.Clone(start.Call.Args)
	if closure, ok := start.Call.Value.(*ssa.MakeClosure); ok {
		given = append(given, closure.Bindings...)
	}
	for deferred := range program.Instructions[*ssa.Defer](start.Parent()) {
		var ended []ssa.Value
		if program.Called(deferred).Is("builtin", "close") {
			ended = program.Sources[ssa.Value](s.Program, deferred.Call.Args[0])
		} else if program.TypeName(deferred.Call.Value.Type()).Is("context", "CancelFunc") {
			for _, made := range program.Sources[*ssa.Call](s.Program, deferred.Call.Value) {
				ended = append(ended, made)
			}
		}
		for _, v := range given {
			if slices.ContainsFunc(program.Sources[ssa.Value](s.Program, v), func(source ssa.Value) bool { return slices.Contains(ended, source) }) {
				return true
			}
		}
	}
	return false
}

// stopped reports whether the function that sets a timer also stops it in a defer.
func (s *scan) stopped(timer ssa.CallInstruction) bool {
	return timer.Value() != nil && slices.ContainsFunc(s.Uses(timer.Value()), func(use ssa.Instruction) bool {
		deferred, ok := use.(*ssa.Defer)
		return ok && deferred.Parent() == timer.Parent() && program.Called(deferred).Is("time", "Timer.Stop")
	})
}
