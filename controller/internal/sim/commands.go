package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// perform runs one command. One whose subject does not exist does nothing, so
// that a script stays valid whatever is cut from it.
//
//	wait DURATION
//	cache full|partitioned          for the processes that start next
//	partition-by name|namespace     likewise
//	pods [off]                      likewise: they run in pods
//	watchers N                      likewise: so many hear every renewal, once there are twice as many
//	default ENV                     likewise: they are told that this is the default
//	controllers TRAIT,TRAIT... ...  before any process starts; see [controller]
//	filter release|restore          likewise: the author has a label selector
//	give-up-after DURATION          likewise
//	followers                       likewise: see [world.followed]
//	busy                            every reconcile writes, and asks for another
//	erasing                         one in three of those writes erases the marks
//	group-on leader|partition       for the processes that start next: how they place the unclaimed key
//	jitter                          one message in four takes up to 1.2 s
//	work DURATION                   every reconcile takes this long
//	start P ENV [LEASE-DURATION]
//	keep P ENV                      start a keeper
//	outage held|refused DURATION    the API server pauses, or restarts
//	route-namespace [ROUTE]
//	hold-all WHAT, resume-all       see [world.pauseWide]
//	canary [ENV PERCENT]            write the canary's Lease by hand, or delete it
//	build NAME [STEPS]              what the next processes of "canary" run, and its plan; see [failsAll]
//	rollout STEPS                   as "envshard canary canary --steps" does
//
// The others are at [world.disturb], [world.tamper], [world.troubled], [world.change], [world.changeFollower] and [world.expect].
func (w *world) perform(c Command) {
	switch c[0] {
	case "wait":
		w.wait(w.duration(c.arg(1)))
	case "cache":
		w.partitioned = c.arg(1) == "partitioned"
	case "partition-by":
		w.byNamespace = c.arg(1) == "namespace"
	case "controllers":
		w.controllers = nil
		for _, text := range c[1:min(len(c), 1+maxControllers)] {
			w.controllers = append(w.controllers, w.parseController(text))
		}
	case "filter":
		w.filter = c.arg(1)
	case "give-up-after":
		w.giveUpAfter = w.duration(c.arg(1))
	case "followers":
		w.followed = true
	case "pods":
		w.pods = c.arg(1) != "off"
	case "watchers":
		w.watchers, _ = strconv.Atoi(c.arg(1))
	case "default":
		w.toldDefault = c.arg(1)
	case "busy":
		w.busy = true
	case "erasing":
		w.erasing = true
	case "group-on":
		w.groupOnLeader = c.arg(1) == "leader"
	case "reroot", "delete-follower":
		w.changeFollower(c)
	case "jitter":
		w.jitter = true
	case "work":
		w.work = w.duration(c.arg(1))
	case "start", "keep":
		duration := leaseDuration
		if c.arg(3) != "" {
			duration = w.duration(c[3])
		}
		w.start(c.arg(1), c.arg(2), duration, c[0] == "keep")
	case "outage":
		w.Counts.Faults++
		for _, p := range w.processes {
			p.impair(c.arg(1), "both", w.duration(c.arg(2)))
		}
	case "route-namespace":
		w.server.namespaceRoute = c.arg(1)
		for _, p := range w.processes {
			p.followNamespace()
		}
	case "canary":
		w.setCanary(c)
	case "build":
		w.rollouts.build, w.rollouts.offer = c.arg(1), w.plan(c.arg(2))
	case "hold-all", "resume-all":
		w.pauseWide(c)
	case "rollout":
		w.startRollout(c.arg(1))
	case "kill", "delete-pod", "late-statuses", "stuck", "drain", "stop", "stand-by", "pause", "sleep", "drift", "jump", "relist", "restart", "lag", "cut", "refused", "held", "mute", "late", "slow", "queued", "stale":
		if p := w.process(c.arg(1)); p != nil && !p.dead {
			w.Counts.Faults++
			w.disturb(p, c)
		}
	case "delete-lease", "garble-lease", "newer-lease":
		w.Counts.Faults++
		w.tamper(c)
	case "expect":
		w.expect(c)
	default:
		if !w.troubled(c) {
			w.change(c)
		}
	}
}

func (c Command) arg(i int) string {
	if i < len(c) {
		return c[i]
	}
	return ""
}

func (w *world) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		w.violate("script", "%v", err)
	}
	return d
}

func (w *world) process(name string) *process {
	if at := slices.IndexFunc(w.processes, func(p *process) bool { return p.name == name }); at >= 0 {
		return w.processes[at]
	}
	return nil
}

// disturb does something to a process.
//
//	kill P
//	delete-pod P           force the deletion of its Pod, and leave it running
//	late-statuses P DURATION
//	stuck P DURATION       it reports a controller as stuck
//	drain P DURATION       as "envshard drain" does, and then with --undo
//	stop P                 SIGTERM
//	stand-by P DURATION
//	pause P DURATION       SIGSTOP, or a breakpoint
//	sleep P DURATION       a closed lid: the monotonic clock stops too
//	drift P RATE
//	jump P DURATION        set the wall clock forward, or back
//	relist P               its watches end, as after a compaction
//	restart P N DURATION   stop controller N, and start it again
//	lag P driver|workers|source|queue DURATION
//	cut|refused|held|mute|late|slow|queued|stale P leases|objects|both DURATION
func (w *world) disturb(p *process, c Command) {
	switch c[0] {
	case "kill":
		p.kill()
	case "delete-pod":
		p.forceDelete()
	case "late-statuses":
		if p.pod != nil {
			p.pod.statusesUntil = w.now + w.duration(c.arg(2))
		}
	case "stuck":
		d := w.duration(c.arg(2))
		w.faultsEnd = max(w.faultsEnd, w.now+d)
		p.stuck = "all"
		p.member.Report(format.Health{Stuck: p.stuck})
		w.after(d, func() { p.stuck = ""; p.member.Report(format.Health{}) })
	case "drain":
		d := w.duration(c.arg(2))
		w.faultsEnd = max(w.faultsEnd, w.now+d)
		id := p.view.Identity()
		w.drain(p.environment, id, true)
		w.after(d, func() { w.drain(p.environment, id, false) })
	case "stop":
		p.stopping, p.stoppedAt = true, w.now
		p.later(0, func() { p.member.Leave(); p.step() })
	case "stand-by":
		if p.keeper || p.standingBy {
			return
		}
		d := w.duration(c.arg(2))
		p.standingBy, w.faultsEnd = true, max(w.faultsEnd, w.now+d)
		p.member.StandBy(true)
		w.after(d, func() { p.standingBy = false; p.member.StandBy(false) })
	case "pause", "sleep":
		if !p.paused() {
			p.setClock()
			p.pausedUntil, p.asleep = w.now+w.duration(c.arg(2)), c[0] == "sleep"
			w.faultsEnd = max(w.faultsEnd, p.pausedUntil)
		}
	case "drift":
		p.setClock()
		var err error
		if p.rate, err = strconv.ParseFloat(c.arg(2), 64); err != nil {
			w.violate("script", "%v", err)
		}
	case "jump":
		// To the process it looks like a sleep that is just over.
		p.setClock()
		p.base.Wall += w.duration(c.arg(2))
		p.pausedUntil = max(p.pausedUntil, w.now+1)
	case "lag":
		if part := slices.Index(lagNames[:], c.arg(2)); part < 0 {
			w.violate("script", "%q cannot lag", c.arg(2))
		} else {
			p.laggingUntil[part] = w.now + w.duration(c.arg(3))
			w.faultsEnd = max(w.faultsEnd, p.laggingUntil[part])
		}
	case "restart":
		n, _ := strconv.Atoi(c.arg(2))
		p.restartController(n, w.duration(c.arg(3)))
	case "relist":
		p.relist()
	default:
		p.impair(c[0], c.arg(2), w.duration(c.arg(3)))
	}
}

// roster returns what a tool knows that has just listed the Leases.
func (w *world) roster() *roster.Roster {
	roster := roster.New(operator, leaseNamespace, leaseDuration)
	roster.Observe(lease.Event{Type: lease.Listed, Records: w.server.leases}, lease.Instant{})
	return roster
}

func (w *world) drain(environment, id string, drain bool) {
	if request, err := w.roster().Drain(environment, id, drain); err == nil {
		_ = w.writeLease(request)
	}
}

func (p *process) relist() {
	p.listLeases()
	if p.informer.listeners != nil {
		p.listObjects()
	}
}

func (p *process) impair(name, traffic string, d time.Duration) {
	f := slices.Index([]string{cut: "cut", refused: "refused", held: "held", mute: "mute", late: "late", slow: "slow", queued: "queued", stale: "stale"}, name)
	if f < 0 {
		p.violate("script", "%q is no fault", name)
		return
	}
	p.faultsEnd = max(p.faultsEnd, p.now+d)
	if traffic != "objects" {
		p.leaseLink.until[f] = max(p.leaseLink.until[f], p.now+d)
	}
	if traffic != "leases" {
		p.objectLink.until[f] = max(p.objectLink.until[f], p.now+d)
	}
	if fault(f) == refused && traffic == "both" && !p.dead {
		p.relist()
	}
}

// tamper does to Leases what a person with kubectl can.
//
//	delete-lease|garble-lease|newer-lease P|ENV|all
func (w *world) tamper(c Command) {
	name := operator + "." + c.arg(1)
	if p := w.process(c.arg(1)); p != nil {
		name = operator + "." + p.environment + "." + p.view.Identity()
	}
	for _, record := range slices.Clone(w.server.leases) {
		if record.Name != name && c.arg(1) != "all" {
			continue
		}
		switch c[0] {
		case "garble-lease":
			record.Data = record.Data[:len(record.Data)/2]
		case "newer-lease":
			record.Data = strings.Replace(record.Data, `"format":1`, `"format":2`, 1)
		}
		_ = w.writeLease(lease.Request{Record: record, Delete: c[0] == "delete-lease"})
		for _, p := range w.processes {
			if record.Name == operator+"."+p.environment {
				p.lapses++
				p.doomedUntil = w.now + p.duration
			}
		}
	}
}

// expect fails the script unless something is so.
//
//	expect OBJECT P|ENV|nobody|gone|cleaned
//	expect OBJECT deleted N         each controller has had so many calls of Deleted
//	expect OBJECT deaths N          it has killed so many processes
//	expect OBJECT paused|unpaused
//	expect P partitions N
//	expect P ready|unready|exited
//	expect P leads|follows
//	expect P wide|narrow            its watch of the Leases
//	expect P identities N
//	expect OBJECT follower-deleted N  so many reconciles have found its follower gone
//	expect overlaps N               that were excused
//	expect writes|fenced N          to objects, since the start
func (w *world) expect(c Command) {
	var got []string
	switch p := w.process(c.arg(1)); {
	case c.arg(1) == "writes":
		got = []string{strconv.Itoa(w.server.objectWrites)}
	case c.arg(1) == "rollout":
		got = []string{string(w.storedRollout().State), strconv.Itoa(w.storedRollout().Percent)}
	case c.arg(1) == "overlaps":
		got = []string{strconv.Itoa(w.Counts.Overlaps)}
	case c.arg(2) == "follower-deleted":
		got = []string{strconv.Itoa(w.followerOf(c.arg(1)).deletions)}
	case c.arg(1) == "fenced":
		got = []string{strconv.Itoa(w.Counts.Fenced)}
	case c.arg(2) == "deleted":
		counts := w.lastLife(c.arg(1)).deleted
		got = []string{strings.Trim(fmt.Sprint(slices.Compact(counts[:len(w.controllers)])), "[]")}
	case c.arg(2) == "deaths":
		got = []string{strconv.Itoa(w.lastLife(c.arg(1)).deaths)}
	case strings.HasSuffix(c.arg(2), "paused"):
		got = []string{map[bool]string{true: "paused", false: "unpaused"}[w.server.objects[w.server.slot(c.arg(1))].Annotations[w.keys.Pause()] != ""]}
	case p != nil && c.arg(2) == "partitions":
		got = []string{strconv.Itoa(p.view.Partitions().Len())}
	case p != nil && c.arg(2) == "identities":
		got = []string{strconv.Itoa(p.identities)}
	case p != nil && (c.arg(2) == "wide" || c.arg(2) == "narrow"):
		got = []string{map[bool]string{true: "wide", false: "narrow"}[p.watchNarrowTo == ""]}
	case p != nil && (c.arg(2) == "leads" || c.arg(2) == "follows"):
		got = []string{map[bool]string{true: "leads", false: "follows"}[p.view.Leader()]}
	case p != nil && p.dead:
		got = []string{"exited"}
	case p != nil && p.view.Ready() == nil:
		got = []string{"ready"}
	case p != nil:
		got = []string{"unready"}
	default:
		got = w.whereabouts(c.arg(1))
	}
	if !slices.Contains(got, c[len(c)-1]) {
		w.violate("script", "%s: found %s", c, strings.Join(got, ", "))
	}
}

func (w *world) whereabouts(name string) []string {
	slot := w.server.slot(name)
	if o := w.server.objects[slot]; o != nil {
		if owner := w.owner(o); owner != nil {
			return []string{owner.name, owner.environment}
		}
		return []string{"nobody"}
	}
	if w.lastLife(name).finalized != 0 {
		return []string{"gone", "cleaned"}
	}
	return []string{"gone"}
}

func (w *world) lastLife(name string) *life {
	for _, c := range slices.Backward(w.server.objectLog) {
		if c.Name == name {
			return c.life
		}
	}
	return &life{}
}
