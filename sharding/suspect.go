package sharding

import (
	"maps"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/lease"
)

// An object that crashes its owner would move on, and crash every instance. So
// whatever was being reconciled in a crash is a suspect. The leader lists the suspects
// in the same write that gives their partitions away. Their next owner runs them
// one at a time, and clears those that it survives.

const (
	// guiltyStrikes get an object quarantined.
	guiltyStrikes = 3
	// maxTrial is for how many lease durations a suspect is watched while its reconciles overlap.
	maxTrial = 30
	// maxSuspects bounds the list, from which an object that was deleted is never cleared.
	maxSuspects = 2 * noteSlots
)

// A suspect is an object that was being reconciled when an instance died.
type suspect struct {
	Key string `json:"key"`
	// Strikes counts its crashes since it was last cleared.
	Strikes int `json:"strikes"`
	// Instance is the last that died, and Version that one's. To any other version
	// the object is no more than a suspect.
	Instance string `json:"instance"`
	Version  string `json:"version,omitempty"`
}

// buildName tells two binaries apart, also when they have the same version. The
// build is empty for an instance that does not say which binary it is.
func buildName(version, build string) string { return strings.TrimSuffix(version+" "+build, " ") }

// suspects returns the list that goes with the environment's next table.
func (e *environment) suspects(next table) []suspect {
	suspects := e.record.Suspects
	for _, i := range e.instances {
		if len(i.record.Cleared) > 0 {
			suspects = slices.DeleteFunc(slices.Clone(suspects), func(s suspect) bool { return slices.Contains(i.record.Cleared, s) })
		}
	}
	for _, i := range e.instances {
		// An instance leaves the table only once, so no crash counts twice. One that was
		// leaving was killed at the end of its grace period, which is no object's doing.
		if _, stays := next.assignmentOf(i.id); i.death != nil && i.record.Role != Leaving && !stays && e.inTable(i) {
			suspects = blame(suspects, i)
		}
	}
	return suspects
}

// blame gives each object in a crash note a strike. A suspect that is alone in it is guilty.
func blame(suspects []suspect, dead *instance) []suspect {
	suspects, d := slices.Clone(suspects), dead.death
	for _, key := range d.reconciling {
		blamed := suspect{Key: key, Strikes: 1, Instance: dead.id, Version: buildName(dead.record.Version, dead.record.Build)}
		if at := slices.IndexFunc(suspects, func(s suspect) bool { return s.Key == key }); at >= 0 {
			if blamed.Strikes += suspects[at].Strikes; d.alone {
				blamed.Strikes = guiltyStrikes
			}
			suspects = slices.Delete(suspects, at, at+1)
		}
		suspects = append(suspects, blamed)
	}
	return suspects[max(0, len(suspects)-maxSuspects):]
}

// trials is what an instance does about suspects. The gate's lock guards it.
type trials struct {
	// version is the instance's own.
	version string
	// open has the view's suspects that are not in cleared.
	open    map[objectKey]suspect
	cleared []suspect
	// survivedAt is when a suspect's first reconcile here ended.
	survivedAt map[suspect]lease.Instant
	// running is the one suspect that is being reconciled, since runningSince. waiting
	// were turned away meanwhile.
	running      *Custody
	runningSince lease.Instant
	waiting      []*Custody
}

// updateTrials clears the suspects that have done no harm.
func (g *gate) updateTrials(now lease.Instant) {
	t, listed := &g.trials, g.view.suspects
	maps.DeleteFunc(t.survivedAt, func(s suspect, _ lease.Instant) bool { return !slices.Contains(listed, s) })
	var cleared []suspect
	clear(t.open)
	for _, s := range listed {
		if slices.Contains(t.cleared, s) || t.over(s, g.duration, now) {
			cleared = append(cleared, s)
		} else if len(s.Key) == len(objectKey{}) {
			t.open[objectKey([]byte(s.Key))] = s
		}
	}
	// One that hangs must not keep the others waiting for good.
	if t.cleared = cleared; t.running != nil && (t.open[t.running.key] == suspect{} || now.AtLeast(t.runningSince) >= stableAfter*g.duration) {
		t.end(t.running)
	}
}

// over waits for a lease duration after the first reconcile, and then for a quiet
// moment: the crash may come from another controller, or from a follower.
func (t *trials) over(s suspect, duration time.Duration, now lease.Instant) bool {
	at, survived := t.survivedAt[s]
	quiet := t.running == nil || string(t.running.key[:]) != s.Key
	return survived && (t.convicts(s) || (quiet && now.AtLeast(at) >= duration) || now.AtLeast(at) >= maxTrial*duration)
}

func (t *trials) convicts(s suspect) bool {
	return s.Strikes >= guiltyStrikes && s.Version == t.version
}

func (t *trials) guilty(c *Custody) bool { return t.convicts(t.open[c.key]) && !c.deleted }

// begin reports whether a reconcile may begin. If it must wait its turn, the custody is woken then.
func (t *trials) begin(c *Custody, now lease.Instant) bool {
	switch _, suspected := t.open[c.key]; {
	case t.guilty(c):
		return false
	case !suspected, t.running == c:
	case t.running == nil:
		t.running, t.runningSince = c, now
	default:
		if !slices.Contains(t.waiting, c) {
			t.waiting = append(t.waiting, c)
		}
		return false
	}
	return true
}

// end is called when a custody's last reconcile has ended, or has hung for long.
func (t *trials) end(c *Custody) {
	if t.running == c {
		for _, next := range t.waiting {
			next.wake()
		}
		t.running, t.waiting = nil, nil
	}
}

// survived notes that an object has been reconciled, or put where it can do no harm.
func (t *trials) survived(c *Custody, now lease.Instant) {
	if s, suspected := t.open[c.key]; suspected {
		if _, noted := t.survivedAt[s]; !noted {
			t.survivedAt[s] = now
		}
	}
}

func (g *gate) clearedSuspects() []suspect {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.trials.cleared
}
