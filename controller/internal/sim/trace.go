package sim

import (
	"fmt"
	"strings"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/roster"
)

func (w *world) logf(format string, args ...any) {
	if w.tracing && w.Violation == nil {
		w.Trace = append(w.Trace, fmt.Sprintf("%8.3fs ", w.now.Seconds())+fmt.Sprintf(format, args...))
	}
}

// traceStep notes a step of a machine that had some effect.
func (e *entry) traceStep(event engine.Event, effects []engine.Effect) {
	if !e.tracing || len(effects) == 0 {
		return
	}
	var names []string
	for _, effect := range effects {
		name := typeName(effect)
		if patch, ok := effect.(engine.Patch); ok {
			name += fmt.Sprintf(" (%s: %s)", patch.Verdict.Action, patch.Verdict.Reason)
		}
		names = append(names, name)
	}
	e.logf("%s on %s: %s → %s, %s", e.name, e.server.names[e.slot], typeName(event), e.tracker.State(), strings.Join(names, ", "))
}

func typeName[T any](value T) string { return strings.TrimPrefix(fmt.Sprintf("%T", value), "engine.") }

func describe(view *decision.View) string {
	state := "working"
	if err := view.Ready(); err != nil {
		state = "not ready (" + err.Error() + ")"
	}
	return "[" + view.Identity() + "] " + state + ", owns {" + view.Partitions().String() + "}, sees {" +
		strings.Join(view.Environments(roster.Running), ",") + "}"
}
