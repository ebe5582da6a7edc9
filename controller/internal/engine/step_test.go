package engine

import (
	"go/build"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
)

var (
	everyHook = Hooks{Finalize: true, Deleted: true, Released: true}
	one       = story{has(everyHook)}
	two       = story{has(everyHook, everyHook)}
	ordinary  = story{has(Hooks{Ordinary: true})}
)

// These bring the machine of an operator into a state.

func wanted(s story) story   { return s.then(shows(fresh), asks(0), says(decision.Claim)) }
func claiming(s story) story { return wanted(s).then(worker, says(decision.Claim)) }

func owned(s story) story {
	return s.then(shows(claimed), says(decision.Ignore), asks(0), says(decision.Admit))
}

func draining(s story) story  { return owned(s).then(newView, routedAway) }
func releasing(s story) story { return draining(s).then(newView, says(decision.Relinquish)) }
func missing(s story) story   { return owned(s).then(drops(claimed), worker) }
func deleted(s story) story   { return missing(s).then(finds(nil, Fits), says(decision.Admit)) }
func stray(s story) story     { return s.then(filtered, event(StrayListed{}), worker) }

func vanished(s story) story {
	return s.then(shows(claimed), says(decision.Wait), drops(edited), worker)
}

func finalizing(s story) story { return owned(s).then(shows(dying), says(decision.Reconcile), asks(0)) }

// A row says what the machine does when something happens in a given state.
type row struct {
	name        string
	given, when story
	state       State
	effects     string
}

var tables = map[string][]row{
	"followers": {
		{"the root arrives", one.then(followed, shows(claimed), says(decision.Ignore)), story{asks(0), says(decision.Admit)}, Owned, "Next? | Acquired, Enqueue [0], EnqueueFollowers"},
		{"the root is ours", owned(one.then(followed)), story{follows(claimed)}, Owned, "Follow"},
		{"the root is another's", one.then(followed, shows(claimed), says(decision.Ignore)), story{follows(claimed)}, Unowned, "RootElsewhere"},
		{"the root is draining", draining(one.then(followed)), story{follows(claimed)}, Draining, ""},
		{"the store's copy has lost the claim", owned(one.then(followed)), story{follows(stripped), shows(edited), says(decision.Reconcile)}, Owned, "Next? | EnqueueFollowers"},
		{"the store has no root", one.then(followed), story{follows(nil)}, Unowned, "RootUncached, Forget"},
		{"our root is missing", missing(one.then(followed)), story{follows(nil)}, Missing, ""},
		{"our root is deleted", deleted(one.then(followed)), story{follows(nil)}, Deleted, "RootUncached"},
		{"another's root goes", one.then(followed, shows(fresh)), story{event(CacheDropped{Last: fresh})}, Unowned, "RootChanged, EnqueueFollowers, Forget"},
	},
	"controllers": {
		{"one of two stops", owned(two), story{stops(0), says(decision.Reconcile), asks(0)}, Owned, "Next?"},
		{"it starts again", owned(two).then(stops(1), says(decision.Reconcile)), story{starts(1), says(decision.Reconcile), asks(1)}, Owned, "Next? | Call Reconcile v2"},
		{"a stopped one's cleanup keeps the finalizer", finalizing(two).then(stops(1), says(decision.Reconcile)), story{returns(0, Finished)}, Owned, "CleanupOver"},
		{"a stopped one gets no last call", deleted(one), story{stops(0)}, Unowned, "Ended, LetGo, Forget"},
		{"the last one stops", owned(one), story{stops(0)}, Missing, "Leave?"},
		{"its reconciles have ended", owned(one).then(stops(0)), story{says(decision.Relinquish)}, Unowned, "Ended, LetGo, Forget"},
		{"a late event finds none", one.then(stops(0)), story{shows(fresh)}, Unowned, "Forget"},
	},
	"Unowned": {
		{"nobody has asked for it", one, story{shows(fresh)}, Unowned, ""},
		{"a controller asks", one.then(shows(fresh)), story{asks(0), says(decision.Claim)}, Unowned, "Next? | Wake"},
		{"it asks again", wanted(one), story{asks(0)}, Unowned, ""},
		{"it has our marks", one, story{shows(stripped)}, Unowned, "Next?"},
		{"it is another's", one, story{shows(claimed), says(decision.Ignore)}, Unowned, "Next?"},
		{"a worker decides afresh", wanted(one), story{worker, says(decision.Claim)}, Unowned, "Next? | Patch claim"},
		{"news comes during a request", claiming(one), story{shows(claimed)}, Unowned, "Wake"},
		{"the claim succeeds", claiming(one), story{stores(claimed)}, Owned, "Acquired, Saw claim 2, Next?"},
		{"it is deleted under the claim", claiming(one).then(event(CacheDropped{Last: fresh})), story{stores(claimed)}, Missing, "Acquired, Saw claim 2, Read"},
		{"the claim fails twice", claiming(one), story{fails(nil), worker, says(decision.Claim), fails(nil)}, Unowned, "Report, Wake 5ms | Next? | Patch claim | Report, Wake 10ms"},
		{"a stale claim is not sent again", claiming(one).then(fails(fresh), worker), story{says(decision.Claim), finds(edited, Fits)}, Unowned, "Read"},
		{"a Transform has changed the copy", claiming(one).then(fails(fresh), worker, says(decision.Claim)), story{finds(object("old", 1), Fits), says(decision.Claim)}, Unowned, "Next? | Patch claim"},
		{"a Transform hides the claim", claiming(one).then(fails(fresh), worker, says(decision.Claim)), story{finds(object("old", 1, withClaim), Fits)}, Unowned, "Report, Wake 10ms"},
		{"its partition comes", one.then(shows(claimed)), story{says(decision.CatchUp), catchesUp(claimed)}, Unowned, "AwaitCache | Saw catch up 2, Next?"},
		{"a worker catches up", one.then(worker, shows(claimed), says(decision.CatchUp)), story{worker, says(decision.CatchUp), catchesUp(edited)}, Unowned, "Next? | CatchUp | Saw catch up 3, Next?"},
		{"it had it before in this epoch", releasing(one).then(releasedReturns), story{says(decision.CatchUp)}, Unowned, "Wake"},
		{"the catch-up finds another", one.then(shows(claimed), says(decision.CatchUp)), story{catchesUp(successor)}, Unowned, ""},
		{"it is admitted, and its predicate never asks", one.then(shows(claimed)), story{says(decision.Admit)}, Owned, "Acquired, Enqueue [0]"},
		{"it is released", releasing(one).then(releasedReturns, says(decision.Release), worker), story{says(decision.Release), stores(stripped)}, Unowned, "Patch release | Saw release 3, Next?"},
		{"its problem is reported once", one.then(shows(claimed)), story{absent, newView, absent}, Unowned, "Report | Next?"},
		{"its orphan grace is running", one.then(shows(dying), absent, newView), story{absent}, Unowned, "Wake 1s"},
		{"it leaves the cache unclaimed", one.then(shows(fresh)), story{drops(fresh)}, Unowned, "LetGo, Forget"},
		{"it leaves another's partition", one.then(shows(claimed), says(decision.Ignore)), story{event(CacheDropped{Last: claimed})}, Unowned, "Forget"},
		{"it leaves the cache with our claim", one.then(shows(claimed), says(decision.Wait)), story{drops(edited), worker}, Vanished, "Wake | Read 3"},
		{"it leaves just as we released it", releasing(one).then(releasedReturns, says(decision.Release), worker, says(decision.Release), shows(stripped), stores(stripped), says(decision.Ignore)), story{drops(object("old", 4))}, Vanished, "Wake"},
		{"a list lacks it", one.then(shows(claimed), says(decision.Wait)), story{drops(claimed)}, Unowned, "LetGo, Forget"},
		{"a list shows it outside the filter", one.then(filtered), story{event(StrayListed{}), worker}, Stray, "Wake | Read"},
		{"an abandoned hook returns", deleted(one).then(asks(0), newView, says(decision.Relinquish), releasedReturns), story{returns(0, Finished)}, Unowned, "Forget"},
	},
	"Stray": {
		{"it is gone", stray(one), story{finds(nil, Fits)}, Unowned, "Forget"},
		{"it is another's", stray(one), story{finds(claimed, WrongLabels), says(decision.Ignore)}, Unowned, "Preview? | Forget"},
		{"it is ours", stray(one), story{finds(claimed, WrongLabels), says(decision.Reconcile), stores(fresh)}, Unowned, "Preview? | Patch disown | Saw release 1, Forget"},
		{"its labels are to be restored", stray(one.then(restoring)), story{finds(claimed, WrongLabels), says(decision.Reconcile), stores(edited)}, Stray, "Preview? | Patch restore | Wake 1s"},
		{"it must be claimed first", stray(one).then(finds(stripped, WrongLabels), says(decision.Claim)), story{says(decision.Claim), stores(claimed)}, Missing, "Patch claim | Acquired, Saw claim 2, Read"},
		{"it comes back", stray(one).then(fails(nil)), story{shows(claimed)}, Unowned, "Next?"},
	},
	"Vanished": {
		{"it was deleted", vanished(one), story{finds(nil, Fits), says(decision.Admit), says(decision.Reconcile)}, Deleted, "Adopt? | Acquired, LastCalls? | Enqueue [0]"},
		{"its partition is on its way", vanished(one), story{finds(nil, Fits), says(decision.Wait), newView}, Vanished, "Adopt? | Wake"},
		{"its partition has moved on", vanished(one), story{finds(nil, Fits), says(decision.Relinquish)}, Unowned, "Adopt? | LetGo, Forget"},
		{"it only left a selector", vanished(one), story{finds(edited, Fits)}, Unowned, "LetGo, Forget"},
		{"it left the author's filter", vanished(one.then(filtered)), story{finds(edited, Fits)}, Stray, "LetGo, Read"},
		{"an older read is answered", vanished(one), story{event(Found{})}, Vanished, "Read 3"},
		{"its version is compacted", vanished(one).then(slices.Repeat(story{fails(nil), worker}, maxRequests)...), story{fails(nil)}, Unowned, "LetGo, Forget"},
	},
	"Owned": {
		{"a controller asks", owned(one), story{asks(0)}, Owned, "Call Reconcile v2"},
		{"the store is ahead", owned(one), story{event(Requested{0, edited})}, Owned, "Call Reconcile v3"},
		{"the store's copy has lost the claim", owned(one), story{event(Requested{0, stripped}), shows(edited), says(decision.Reconcile)}, Owned, "Next? | Enqueue [0]"},
		{"only those that asked are called", two.then(shows(claimed), says(decision.Ignore), asks(1)), story{says(decision.Admit)}, Owned, "Acquired, Enqueue [1]"},
		{"none of two asks", two.then(shows(claimed)), story{says(decision.Admit), after(askingTime), worker, says(decision.Reconcile)}, Owned, "Acquired, Wake 2s | Next? | Enqueue [0 1]"},
		{"one may yet ask", two.then(shows(claimed), says(decision.Admit), after(askingTime)), story{event(Turn{Backlog: true}), says(decision.Reconcile)}, Owned, "Wake 2s, Next?"},
		{"a hook's read is refused", owned(one), story{event(ReadRefused{0})}, Owned, "Enqueue [0] 1s"},
		{"a child leaves the cache", owned(one), story{event(ChildDropped{}), says(decision.Reconcile)}, Owned, "Next? | Enqueue [0]"},
		{"it needs a repair", owned(one).then(shows(unprotected), says(decision.Repair), worker), story{says(decision.Repair), stores(edited)}, Owned, "Patch repair | Saw repair 3, Next?"},
		{"the repairs are spent", owned(one).then(worker).then(slices.Repeat(story{says(decision.Repair), stores(edited)}, repairBurst)...), story{says(decision.Repair)}, Owned, "Wake 10s"},
		{"a turn goes round in circles", owned(one).then(worker).then(slices.Repeat(story{says(decision.CatchUp), catchesUp(edited)}, maxRequests)...), story{says(decision.CatchUp)}, Owned, "Report, Wake 5ms"},
		{"the Lease has lapsed", owned(one), story{newView, says(decision.Wait)}, Owned, "Next?"},
		{"it is routed elsewhere", owned(one), story{newView, routedAway}, Draining, "Next?"},
		{"it moves with no reconcile running", owned(one), story{newView, says(decision.Relinquish)}, Releasing, "Next? | CallReleased [0], Wake 7s"},
		{"it leaves the cache", owned(one), story{drops(claimed), worker}, Missing, "Wake | Read"},
		{"a list shows a successor", owned(one), story{shows(successor)}, Missing, "Wake"},
	},
	"Owned, and terminating": {
		{"it begins to, whatever the predicates say", owned(two), story{shows(dying), says(decision.Reconcile), asks(1)}, Owned, "Next? | Enqueue [0 1] | Call Finalize v4"},
		{"its controller has no Finalize", owned(ordinary).then(shows(dying), says(decision.Reconcile)), story{asks(0)}, Owned, "Call Reconcile v4"},
		{"its last owner has cleaned up", one.then(shows(cleanedUp), says(decision.Admit)), story{asks(0)}, Owned, ""},
		{"Finalize succeeds", finalizing(one), story{returns(0, Finished), asks(0)}, Owned, "RemoveFinalizer"},
		{"one of two succeeds", finalizing(two), story{returns(0, Finished), asks(1), returns(1, Finished)}, Owned, "CleanupOver | Call Finalize v4 | RemoveFinalizer"},
		{"it is the last hook", finalizing(story{has(Hooks{Finalize: true})}), story{returns(0, Finished)}, Owned, "CleanedUp, RemoveFinalizer"},
		{"the removal fails", finalizing(one).then(returns(0, Finished)), story{finalizerStays(false), asks(0), returns(0, Finished)}, Owned, "Call nothing v4 | RemoveFinalizer"},
		{"the removal was stale", finalizing(one).then(returns(0, Finished), shows(dyingLater), says(decision.Reconcile)), story{finalizerStays(true), says(decision.Reconcile)}, Owned, "Next? | Enqueue [0]"},
		{"Finalize fails", finalizing(one), story{returns(0, Unfinished), asks(0)}, Owned, "Call Finalize v4"},
		{"its error is terminal", finalizing(one), story{returns(0, Hopeless)}, Owned, "GaveUp, RemoveFinalizer"},
		{"its read was refused", finalizing(one), story{refusedItsRead}, Owned, ""},
		{"it was cancelled", finalizing(one.then(givesUp(time.Second))), story{returns(0, Cancelled)}, Owned, ""},
		{"it fails past the limit", finalizing(one.then(givesUp(time.Minute))), story{returns(0, Unfinished), after(time.Minute), asks(0), returns(0, Unfinished)}, Owned, "Enqueue [0] 1m0s | Call Finalize v4 | GaveUp, RemoveFinalizer"},
		{"its try began before the limit", finalizing(one.then(givesUp(time.Minute))).then(returns(0, Unfinished), asks(0)), story{after(time.Minute), returns(0, Unfinished)}, Owned, "Enqueue [0]"},
		{"it blocks until the limit", finalizing(one.then(givesUp(time.Minute))), story{after(time.Minute), returns(0, Unfinished), asks(0), returns(0, Unfinished)}, Owned, "Enqueue [0] | Call Finalize v4 | GaveUp, RemoveFinalizer"},
	},
	"Draining": {
		{"a controller asks", draining(one), story{asks(0)}, Draining, ""},
		{"its reconciles have ended", draining(one), story{worker, says(decision.Relinquish)}, Releasing, "Next? | CallReleased [0], Wake 7s"},
		{"it leaves the cache", draining(one), story{drops(claimed)}, Missing, "Wake"},
	},
	"Missing": {
		{"it comes back", missing(one).then(fails(nil)), story{shows(edited)}, Owned, "Next?"},
		{"it is on its way back", missing(one), story{finds(edited, Fits), says(decision.Reconcile)}, Missing, "Preview? | Wake 1s"},
		{"it is gone", missing(two), story{finds(nil, Fits), says(decision.Admit)}, Deleted, "LastCalls? | Enqueue [0 1]"},
		{"its name has another", missing(one), story{finds(successor, Fits)}, Deleted, "LastCalls?"},
		{"it has moved", missing(one), story{finds(edited, Fits), says(decision.Ignore), says(decision.Relinquish)}, Releasing, "Preview? | Next? | CallReleased [0], Wake 7s"},
		{"it has left the filter", missing(one), story{finds(edited, WrongLabels), says(decision.Reconcile), says(decision.Relinquish)}, Releasing, "Preview? | Leave? | CallReleased [0], Wake 7s"},
		{"a reconcile is still running", missing(one).then(finds(edited, WrongLabels), says(decision.Reconcile)), story{says(decision.Wait)}, Missing, "Wake 1s"},
		{"its labels are to be restored", missing(one.then(restoring)), story{finds(edited, WrongLabels), says(decision.Reconcile)}, Missing, "Preview? | Patch restore"},
		{"no patch can mend its fields", missing(one.then(restoring)), story{finds(edited, WrongFields), says(decision.Reconcile)}, Missing, "Preview? | Leave?"},
	},
	"Deleted": {
		{"it had no Finalize yet", deleted(one), story{asks(0), returns(0, Finished), says(decision.Reconcile), asks(0)}, Deleted, "Call Finalize v2 | CleanupOver, LastCalls? | Enqueue [0] | Call Deleted v2"},
		{"the last call succeeds", deleted(ordinary), story{asks(0), returns(0, Finished)}, Unowned, "Call Deleted v2 | CleanedUp, CleanupOver, Ended, LetGo, Forget"},
		{"one of two has had it", deleted(story{has(Hooks{Deleted: true}, Hooks{Deleted: true})}).then(asks(0), returns(0, Finished), says(decision.Reconcile)), story{asks(0), asks(1)}, Deleted, "Call Deleted v2"},
		{"an ordinary reconciler finds nothing", deleted(ordinary).then(asks(0)), story{returns(0, NotFound)}, Unowned, "CleanedUp, CleanupOver, Ended, LetGo, Forget"},
		{"a successor waits for a failing one", deleted(ordinary).then(asks(0), returns(0, Unfinished)), story{shows(successor), says(decision.Reconcile), asks(0), returns(0, Unfinished)}, Unowned, "LastCalls? | Enqueue [0] | Call Deleted v2 | CleanedUp, CleanupOver, Ended, LetGo, Next?"},
		{"the Lease has lapsed", deleted(one), story{newView, says(decision.Wait)}, Deleted, "LastCalls?"},
		{"its partition goes first", deleted(one), story{newView, says(decision.Relinquish)}, Releasing, "LastCalls? | CallReleased [0], Wake 7s"},
	},
	"Releasing": {
		{"the hooks return", releasing(one), story{releasedReturns}, Unowned, "Ended, LetGo, Next?"},
		{"they are still running", releasing(one), story{after(time.Second), worker}, Releasing, "Wake 6s"},
		{"they never return", releasing(one), story{after(7 * time.Second), worker}, Unowned, "Ended, LetGo, Next?"},
		{"it leaves the cache meanwhile", releasing(one), story{drops(edited), releasedReturns}, Vanished, "Wake 7s | Ended, Wake"},
		{"it is outside the filter", missing(one.then(filtered)).then(finds(edited, WrongLabels), says(decision.Reconcile), says(decision.Relinquish)), story{releasedReturns}, Stray, "Ended, LetGo, Wake"},
		{"an abandoned Finalize returns", finalizing(one).then(newView, says(decision.Relinquish)), story{returns(0, Finished)}, Releasing, ""},
		{"a removal fails after the end", finalizing(one).then(newView, says(decision.Relinquish), releasedReturns, says(decision.Ignore)), story{finalizerStays(true)}, Unowned, ""},
		{"there is no hook", owned(ordinary).then(newView, says(decision.Relinquish)), story{says(decision.Ignore)}, Unowned, ""},
	},
}

var absent = verdict(decision.Verdict{Action: decision.Ignore, Problem: decision.AbsentEnvironment, Route: decision.Route{Environment: "laptop"}})

func TestTransitions(t *testing.T) {
	for table, rows := range tables {
		for _, row := range rows {
			t.Run(table+"/"+row.name, func(t *testing.T) {
				r := newRig()
				r.play(row.given)
				if got := r.play(row.when); got != row.effects || r.State() != row.state {
					t.Errorf("\ngot  %s: %s\nwant %s: %s", r.State(), got, row.state, row.effects)
				}
				if (r.Held() != nil) != (r.State() >= Owned) {
					t.Errorf("in %s it holds %v", r.State(), r.Held())
				}
			})
		}
	}
}

func TestAClaimWhoseReplyWasLostCountsAsOne(t *testing.T) {
	r := newRig()
	r.play(claiming(one).then(fails(nil), shows(claimed), says(decision.Admit)))
	if !latest[Acquired](r, nil).Claimed {
		t.Error("its children would be read from a cache that has not caught up with their last owner")
	}
}

func TestOurOwnClaimIsNoSignOfAnEarlierOwner(t *testing.T) {
	r := newRig()
	r.play(claiming(one).then(shows(claimed), stores(claimed)))
	if latest[Acquired](r, nil).SeenClaimed {
		t.Error("a new object would wait for a list of every kind that it reads, whenever the watch is faster than the reply")
	}
}

func TestAHandoverIsTimedFromWhenItsRouteIsSeen(t *testing.T) {
	leaves := func(action decision.Action) func(*rig) {
		return verdict(decision.Verdict{Action: action, Holder: "prod", Route: decision.Route{Environment: "laptop"}})
	}
	for name, before := range map[string]story{
		"it is idle":                     owned(one).then(newView, leaves(decision.Relinquish), after(time.Second), releasedReturns),
		"its partition left and is back": releasing(one).then(releasedReturns, says(decision.Ignore), after(time.Hour), newView, leaves(decision.Release), after(time.Second), newView),
	} {
		r := newRig()
		r.play(before.then(leaves(decision.Release), worker, leaves(decision.Release)))
		if waited := latest[Patch](r, nil).Waited; waited != time.Second {
			t.Errorf("%s: it waited %s", name, waited)
		}
	}
}

func TestTheDiagramHasExactlyTheTransitionsOfTheTables(t *testing.T) {
	var tested, drawn []string
	for _, rows := range tables {
		for _, row := range rows {
			r := newRig()
			r.play(row.given)
			from := r.State()
			if r.play(row.when); r.State() != from {
				tested = append(tested, from.String()+" --> "+r.State().String())
			}
		}
	}
	manual, err := os.ReadFile("../../../docs/contributing/design.md")
	if err != nil {
		t.Fatal(err)
	}
	drawn = regexp.MustCompile(`\w+ --> \w+`).FindAllString(string(manual), -1)
	slices.Sort(tested)
	slices.Sort(drawn)
	if tested = slices.Compact(tested); !slices.Equal(tested, drawn) {
		t.Errorf("the tables have\n%s\nand the diagram has\n%s", strings.Join(tested, "\n"), strings.Join(drawn, "\n"))
	}
}

func TestTheMachineHasNoClientNoLockAndNoClock(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if regexp.MustCompile(`^(sync|context|os|net)\b|client-go|controller-runtime`).MatchString(path) {
			t.Errorf("it imports %s", path)
		}
	}
	for _, file := range pkg.GoFiles {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if use := regexp.MustCompile(`\btime\.(Now|Since|Until|Sleep|After|Tick|NewT)\w*|SystemClock`).Find(source); use != nil {
			t.Errorf("%s uses %s", file, use)
		}
	}
}
