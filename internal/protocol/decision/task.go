package decision

import "envshard.dev/envshard/internal/protocol/format"

// A Task is work on the Leases that a verdict waits for. For example, an
// object's claim names a term that the view lacks, so the member must find out
// whether that term is new or gone. The object's state machine requests the task, the
// member runs it, and the view that follows lets the verdict change. The zero value is none.
type Task struct {
	Kind TaskKind
	format.Reference
}

// A TaskKind says what a task does.
type TaskKind int

const (
	// CheckKeeper finds out whether a loan's keeper is gone.
	CheckKeeper TaskKind = iota + 1
	// checkTerm finds out whether anybody may still work under an unknown term.
	checkTerm
	// EndTerm ends an absent environment's term.
	EndTerm
)
