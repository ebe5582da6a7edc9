package crash

import (
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// maxWatch is for how many lease durations a suspect is watched while its reconciles overlap.
const maxWatch = 30

// A Subject is an object as [Suspects] know it. Its address is its identity.
type Subject struct {
	Key format.ObjectKey
	// Wake is called when it is the object's turn to be reconciled.
	Wake func()
}

// Suspects is what one instance does about its environment's suspects: it reconciles them one at a
// time, so that the next crash names one alone, and clears those that it survives.
// It is not safe for concurrent use.
type Suspects struct {
	// version is the instance's own, as [format.BuildName] gives it.
	version       string
	leaseDuration time.Duration
	// open has the listed suspects that are not in cleared.
	open    map[format.ObjectKey]format.Suspect
	cleared []format.Suspect
	// survivedAt is when a suspect's first reconcile here ended.
	survivedAt map[format.Suspect]lease.Instant
	// running is the one suspect that is being reconciled, since runningSince. waiting
	// were turned away meanwhile.
	running      *Subject
	runningSince lease.Instant
	waiting      []*Subject
}

// NewSuspects returns the Suspects of an instance that has heard of none.
func NewSuspects(version string, leaseDuration time.Duration) *Suspects {
	return &Suspects{version: version, leaseDuration: leaseDuration, open: map[format.ObjectKey]format.Suspect{}, survivedAt: map[format.Suspect]lease.Instant{}}
}

// Update takes the list in the environment's Lease, and clears the suspects that have done no harm.
func (t *Suspects) Update(listed []format.Suspect, now lease.Instant) {
	maps.DeleteFunc(t.survivedAt, func(s format.Suspect, _ lease.Instant) bool { return !slices.Contains(listed, s) })
	var cleared []format.Suspect
	clear(t.open)
	for _, s := range listed {
		if slices.Contains(t.cleared, s) || t.watchedEnough(s, now) {
			cleared = append(cleared, s)
		} else if len(s.Key) == len(format.ObjectKey{}) {
			t.open[format.ObjectKey([]byte(s.Key))] = s
		}
	}
	// A suspect that hangs must not keep the others waiting for good.
	if t.cleared = cleared; t.running != nil && (t.open[t.running.Key] == format.Suspect{} || now.AtLeast(t.runningSince) >= roster.StableAfter*t.leaseDuration) {
		t.End(t.running)
	}
}

// Cleared returns the suspects that the leader may take off its list.
func (t *Suspects) Cleared() []format.Suspect { return t.cleared }

// watchedEnough waits for a lease duration after a suspect's first reconcile, and then for a
// moment when none runs. The crash may come from another controller, or from a follower.
func (t *Suspects) watchedEnough(s format.Suspect, now lease.Instant) bool {
	at, survived := t.survivedAt[s]
	quiet := t.running == nil || string(t.running.Key[:]) != s.Key
	return survived && (t.convicts(s) || (quiet && now.AtLeast(at) >= t.leaseDuration) || now.AtLeast(at) >= maxWatch*t.leaseDuration)
}

func (t *Suspects) convicts(s format.Suspect) bool {
	return s.Strikes >= guiltyStrikes && s.Version == t.version
}

// Guilty reports whether an object has crashed this very build so often that it is to be quarantined.
func (t *Suspects) Guilty(object *Subject) bool { return t.convicts(t.open[object.Key]) }

// Begin reports whether a reconcile may begin. If it must wait its turn, the object is woken then.
// A guilty object gets only the last calls after its deletion.
func (t *Suspects) Begin(object *Subject, deleted bool, now lease.Instant) bool {
	switch _, suspected := t.open[object.Key]; {
	case t.Guilty(object) && !deleted:
		return false
	case !suspected, t.running == object:
	case t.running == nil:
		t.running, t.runningSince = object, now
	default:
		if !slices.Contains(t.waiting, object) {
			t.waiting = append(t.waiting, object)
		}
		return false
	}
	return true
}

// End is called when an object's last reconcile has ended, or has hung for long.
func (t *Suspects) End(object *Subject) {
	if t.running == object {
		for _, next := range t.waiting {
			next.Wake()
		}
		t.running, t.waiting = nil, nil
	}
}

// Survived notes that an object has been reconciled, or put where it can do no harm.
func (t *Suspects) Survived(object *Subject, now lease.Instant) {
	if s, suspected := t.open[object.Key]; suspected {
		if _, noted := t.survivedAt[s]; !noted {
			t.survivedAt[s] = now
		}
	}
}
