package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// graceLeases is for how many lease durations most of a canary's objects may keep
	// failing, before it is rolled back without waiting for the end of the interval.
	graceLeases = 3
	// rejoinLeases is for how many lease durations an instance that has lost its Lease
	// may take to show that its process lives, and that only the API server was slow.
	rejoinLeases = 2
	// untriedLeases is for how many lease durations a step waits for the default
	// environment to try the objects. Those that it has not tried by then are excused.
	untriedLeases = 6
	// rollbackNews is for how long a rollback stays a problem once its canary has gone.
	rollbackNews = 15 * time.Minute
)

// Facts are what the default environment's leader knows at one moment.
type Facts struct {
	Default Environment
	// Others are the other environments, in a fixed order.
	Others []Environment
	// InEffect says that the instances act on the stored percentage.
	InEffect bool
	// Now is a monotonic reading, by which all waiting is done. Time is only stored.
	Now  time.Duration
	Time time.Time
}

func (f Facts) environment(name string) Environment {
	if at := slices.IndexFunc(f.Others, func(e Environment) bool { return e.Name == name }); at >= 0 {
		return f.Others[at]
	}
	return Environment{Name: name}
}

// Memory is what a leader has seen since the canary's Lease last changed. It starts as the
// zero value. So a new leader watches the current step again from its start, and loses nothing else.
type Memory struct {
	// Each of these runs while its condition holds.
	away, crashed, mostlyFailing, waiting timer
	// unmoved is how many objects had yet to move at the last look.
	unmoved int

	// watching runs from when the objects had moved.
	watching timer
	// began is from before they moved, and halfway from the middle of the interval. Both may be nil.
	began, halfway *reading
	// wroteMore says that it wrote too much in the last interval.
	wroteMore bool
}

// A reading is both environments at one moment.
type reading struct{ canary, standard Environment }

// A timer measures for how long a condition has held without a break.
type timer struct {
	running bool
	since   time.Duration
}

// held returns for how long the condition has held, or -1 if it does not.
func (t *timer) held(condition bool, now time.Duration) time.Duration {
	if !condition {
		*t = timer{}
		return -1
	}
	if !t.running {
		*t = timer{true, now}
	}
	return now - t.since
}

// Step returns the record that is to replace the stored one, or nil if that is to stay, and
// the memory for the next call. If a write fails, the next call decides on it again.
func Step(stored Canary, memory Memory, facts Facts) (*Canary, Memory) {
	s := &step{Canary: stored, Memory: memory, Facts: facts, canary: facts.environment(stored.Environment)}
	next := s.takeOffer()
	if next == nil {
		next = s.advance()
	}
	return next, s.Memory
}

// A step is one call of [Step].
type step struct {
	Canary
	Memory
	Facts
	canary Environment
}

// takeOffer starts a plan that all instances of an environment have in their flags, once.
func (s *step) takeOffer() *Canary {
	for _, e := range s.Others {
		build, _, ok := e.Build()
		if !ok || (s.Active() && e.Name != s.Environment && len(s.canary.Instances) > 0) || (s.State == "" && !s.Admits(build)) {
			continue
		}
		plan := e.Instances[0].Offer
		if len(plan.Steps) == 0 || plan.Validate() != nil || slices.ContainsFunc(e.Instances, func(i Instance) bool { return !i.Offer.Equal(plan) }) {
			continue
		}
		if offer := offerOf(e.Name, s.nameOf(build), plan); !slices.Contains(s.Offers, offer) {
			next := s.withdrawOffer().Start(e, plan, s.Time)
			next.Offers = appendLatest(next.Offers, offer, maxOffers)
			return &next
		}
	}
	return nil
}

// withdrawOffer is for a rollout that is cut short through no fault of its build, and by
// nobody's order. If that build comes back with the same flags, it may start again.
func (c Canary) withdrawOffer() Canary {
	if offer := offerOf(c.Environment, c.Build, c.Plan); c.Active() {
		c.Offers = slices.DeleteFunc(slices.Clone(c.Offers), func(other string) bool { return other == offer })
	}
	return c
}

func (s *step) advance() *Canary {
	away := s.away.held(len(s.canary.Instances) == 0, s.Now)
	switch {
	case s.State == RolledBack && s.Percent == 0 && away >= rollbackNews:
		return new(s.End("", s.Time))
	case s.Percent == 0 && (s.State == Trying || s.State == Completed):
		return new(s.End("somebody has set its percentage to 0", s.Time))
	case !s.Active():
		return nil
	case s.Build == "" || !slices.Contains([]State{Preparing, Trying, Completed}, s.State):
		return s.adopt()
	}
	if next := s.checkInstances(away); next != nil {
		return next
	}
	if away >= 0 || s.crashed.running {
		// Its objects have changed hands, so the step begins anew when the canary is whole again.
		s.Memory = Memory{away: s.away, crashed: s.crashed}
		return nil
	}
	ours, theirs := s.canary.since(nil), s.Default.since(nil)
	why := s.fails(ours, theirs)
	if s.mostlyFailing.held(why != "" && 2*ours.Failing > ours.Objects, s.Now) >= graceLeases*s.canary.LeaseDuration() {
		return s.rollBack(why, ours, theirs)
	}
	if s.State == Preparing {
		return s.prepare(theirs)
	}
	return s.watch()
}

// adopt ties a percentage that was written by hand to the build that runs, and begins to watch it.
func (s *step) adopt() *Canary {
	build, version, ok := s.canary.Build()
	if len(s.canary.Instances) == 0 {
		return nil
	} else if !ok {
		return new(s.End("it runs more than one build", s.Time))
	}
	next := s.Canary
	next.Number, next.Build, next.Version, next.Reason, next.From = s.Number+1, build, version, "", 0
	if s.Build == "" && !s.Admits(build) {
		next = next.End("this build was rolled back before, and its Lease has been applied again", s.Time)
		return new(next.enter(RolledBack, s.Time))
	}
	// The objects are on their way already, so any that failed in the default may be among them.
	next = s.begin(next)
	next.Excused = max(next.Excused, next.Before.Failing)
	if next.Plan.after(next.Percent) > 0 {
		return new(next.enter(Trying, s.Time))
	}
	return new(next.enter(Completed, s.Time))
}

// begin notes how things stand just before the canary gets its first objects.
func (s *step) begin(next Canary) Canary {
	if next.Before == (Baseline{}) {
		next.Before = s.Default.baseline()
	}
	next.Began, next.OldCrashes = s.Time.UTC().Truncate(time.Second), slices.Concat(s.canary.Crashed, s.Default.Crashed)
	return next
}

// checkInstances finds what needs no interval to show. away is negative while the canary has an instance.
func (s *step) checkInstances(away time.Duration) *Canary {
	ours, theirs := s.canary.since(nil), s.Default.since(nil)
	crashes, theirCrashes, crashesMore := s.newCrashes(s.canary, s.Default)
	crashed := s.crashed.held(s.Percent > 0 && crashesMore, s.Now)
	unexcused := s.unexcused(s.canary)
	survivor := slices.IndexFunc(unexcused, func(id string) bool { return slices.Contains(s.canary.Outlived, id) })
	switch {
	case slices.ContainsFunc(s.canary.Instances, func(i Instance) bool { return !s.Admits(i.Build) }):
		return new(s.withdrawOffer().End("another build has started under its name", s.Time))
	case s.Percent > 0 && survivor >= 0:
		next := s.Canary
		next.OldCrashes = appendLatest(s.OldCrashes, unexcused[survivor], maxOldCrashes)
		return &next
	case crashed >= 0 && crashed < rejoinLeases*s.Default.LeaseDuration():
		return nil
	case crashed >= 0:
		return s.rollBack(fmt.Sprintf("%s of it crashed, against %d of %q", counted(crashes, "instance"), theirCrashes, s.Default.Name), ours, theirs)
	case s.Percent > 0 && crashes > 0:
		// The default's crashes may be forgotten first, and would then no longer excuse these.
		next := s.Canary
		next.OldCrashes = slices.Concat(s.canary.Crashed, s.Default.Crashed)
		return &next
	case away >= s.Plan.timeout() && s.State == Completed:
		return new(s.withdrawOffer().End("it has stopped", s.Time))
	case away >= s.Plan.timeout():
		return s.rollBack("it has no working instance", ours, theirs)
	case s.Percent == 0 || away >= 0:
		return nil
	case ours.Stuck > 0 && theirs.Stuck == 0:
		return s.rollBack("an instance of it is stuck: requests wait, and no reconcile ends", ours, theirs)
	case !s.InEffect:
		return s.rollBack("an instance has started whose release of envshard is too old for this canary", ours, theirs)
	default:
		return nil
	}
}

// prepare takes the next step once the default has said which of its objects fail already.
// An instance that has just started knows that only when it has reconciled them.
func (s *step) prepare(theirs figures) *Canary {
	patience := min(untriedLeases*s.Default.LeaseDuration(), s.Plan.timeout()/2)
	if waited := s.waiting.held(theirs.surveyed(), s.Now); waited < 0 || (theirs.survey.NextUntried > 0 && waited < patience) {
		return nil
	}
	next := s.Canary
	if s.Percent == 0 {
		next = s.begin(next)
	}
	next.Percent, next.Excused = max(s.Percent, s.Next()), s.Excused+theirs.survey.NextFailing+theirs.survey.NextUntried
	return new(next.enter(Trying, s.Time))
}

// watch waits for the objects to move, lets the interval pass, and judges the canary.
func (s *step) watch() *Canary {
	now := &reading{s.canary, s.Default}
	s.began = cmp.Or(s.began, now)
	ours, theirs := s.canary.since(&s.began.canary), s.Default.since(&s.began.standard)
	surveyed := ours.surveyed() && theirs.surveyed()

	unmoved := theirs.survey.Leaving + theirs.survey.Unclaimed
	stalled := s.waiting.held(!surveyed || (unmoved > 0 && unmoved >= s.unmoved), s.Now) >= s.Plan.timeout()
	if s.unmoved = unmoved; stalled && surveyed && theirs.survey.Unclaimed > s.Excused {
		return s.rollBack(fmt.Sprintf("no object has moved for %s, and %d wait for it", s.Plan.timeout(), theirs.survey.Unclaimed), ours, theirs)
	}
	// Objects that the default does not let go of are not the canary's fault, and hold nothing up.
	watched := s.watching.held(s.watching.running || stalled || (surveyed && unmoved == 0), s.Now)

	// It takes most of a lease duration until a Lease shows an object as failing.
	interval := max(s.Plan.interval(), s.canary.LeaseDuration())
	if watched >= interval/2 {
		s.halfway = cmp.Or(s.halfway, now)
	}
	// An instance that has just crashed looks alive, until it fails to renew.
	if watched < interval || slices.ContainsFunc(s.canary.Instances, func(i Instance) bool { return i.Silence >= watched-interval }) {
		return nil
	}
	oursLate, theirsLate := s.canary.since(&s.halfway.canary), s.Default.since(&s.halfway.standard)
	writes, again := s.writesMore(ours, theirs, oursLate, theirsLate), s.wroteMore
	s.wroteMore = writes != ""
	if s.State == Completed && !again {
		// It may stay for days. Sooner or later a resync or a restart has it rewrite everything once.
		writes = ""
	}
	why := cmp.Or(s.hangs(s.halfway.canary.since(nil), ours), s.worse(ours, theirs), writes)
	switch {
	case why != "":
		return s.rollBack(why, ours, theirs)
	case s.State == Completed:
		s.began, s.halfway, s.watching = now, nil, timer{true, s.Now}
		return nil
	case !surveyed:
		return nil // Without all the figures, a step can fail but not pass.
	case s.Plan.after(s.Percent) > 0:
		return new(s.judged(ours, theirs, false).enter(Preparing, s.Time))
	default:
		return new(s.judged(ours, theirs, false).enter(Completed, s.Time))
	}
}

func (s *step) judged(ours, theirs figures, failed bool) Canary {
	next := s.Canary
	next.History = appendLatest(s.History, Result{s.Percent, s.Time.UTC().Truncate(time.Second), ours.Side, theirs.Side, failed}, maxHistory)
	return next
}

func (s *step) rollBack(why string, ours, theirs figures) *Canary {
	next := s.judged(ours, theirs, true).End(why, s.Time)
	next.Rejected = s.Build
	return new(next.enter(RolledBack, s.Time))
}
