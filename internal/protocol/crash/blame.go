package crash

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

// An object that crashes its owner would move on, and crash every instance. So
// whatever was being reconciled in a crash is a suspect. The leader lists the suspects
// in the same write that gives their partitions away. Their next owner runs them
// one at a time, and clears those that it survives.

const (
	// guiltyStrikes is the number of crashes after which an object is quarantined.
	guiltyStrikes = 3
	// maxSuspects bounds the list, from which an object that was deleted is never cleared.
	maxSuspects = 2 * format.CrashNoteSlots
)

// NextSuspects returns the list that goes with the environment's next table.
func NextSuspects(e *roster.EnvironmentLease, next format.Table) []format.Suspect {
	suspects := e.Data.Suspects
	for _, i := range e.Instances {
		if len(i.Data.Cleared) > 0 {
			suspects = slices.DeleteFunc(slices.Clone(suspects), func(s format.Suspect) bool { return slices.Contains(i.Data.Cleared, s) })
		}
	}
	for _, i := range e.Instances {
		// An instance leaves the table only once, so no crash counts twice. One that was
		// leaving was killed at the end of its grace period, which is no object's doing.
		if _, stays := next.AssignmentOf(i.ID); i.CrashNote != nil && i.Data.Role != format.Leaving && !stays && e.InTable(i) {
			suspects = blame(suspects, i)
		}
	}
	return suspects
}

// blame gives each object in a crash note a strike. An object that was a suspect
// already, and is the only one in the note, is guilty at once.
func blame(suspects []format.Suspect, dead *roster.InstanceLease) []format.Suspect {
	suspects, d := slices.Clone(suspects), dead.CrashNote
	for _, key := range d.Reconciling {
		blamed := format.Suspect{Key: key, Strikes: 1, Instance: dead.ID, Version: format.BuildName(dead.Data.Version, dead.Data.Build)}
		if at := slices.IndexFunc(suspects, func(s format.Suspect) bool { return s.Key == key }); at >= 0 {
			if blamed.Strikes += suspects[at].Strikes; d.Alone {
				blamed.Strikes = guiltyStrikes
			}
			suspects = slices.Delete(suspects, at, at+1)
		}
		suspects = append(suspects, blamed)
	}
	return suspects[max(0, len(suspects)-maxSuspects):]
}
