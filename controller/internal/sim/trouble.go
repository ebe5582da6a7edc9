package sim

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/lease"
)

// This file has the faults that last, and that leader election survives. It judges by G8
// that work goes on while they do.

// trouble is what is wrong with the cluster until the script ends.
type trouble struct {
	// everybody is the way to the API server of every process, and of those to come.
	everybody way
	// halvesBack says how much of a delay is on the way back: none, half or all.
	halvesBack int
	// quota is the most Leases that there may be, or zero.
	quota  int
	backup *backup
}

// A way to the API server holds up each request and each watch event for a steady time.
type way struct{ delay, lag time.Duration }

type backup struct {
	revision int
	leases   []lease.Record
	objects  []*object
}

// troubled runs a command of this file, and reports whether it is one.
//
//	delay P|all DURATION       every request takes so much longer
//	watch-lag P|all DURATION   every watch event is so late
//	quota                      no more Leases than there are now
//	refuse X [ENV]             admission refuses changes to its metadata, by that environment or by any
//	relent X                   and no longer does
//	false-death P              its container is reported as ended, and it runs on
//	snapshot                   of etcd
//	restore DURATION [bump]    the control plane stops, and comes back with the snapshot
//	progress                   every object is changed, and must be reconciled
func (w *world) troubled(c Command) bool {
	p, affected := w.process(c.arg(1)), &w.trouble.everybody
	if p != nil {
		affected = &p.way
	} else if c.arg(1) != "all" {
		affected = &way{}
	}
	switch c[0] {
	case "delay":
		affected.delay, w.trouble.halvesBack = w.duration(c.arg(2)), max(0, w.random.IntN(4)-1)
	case "watch-lag":
		affected.lag = w.duration(c.arg(2))
	case "quota":
		w.trouble.quota = len(w.server.leases)
	case "refuse", "relent":
		if o := w.server.objects[w.server.slot(c.arg(1))]; o != nil {
			l := o.life
			l.refusing, l.refusedTo, l.wasRefused, l.unprotected = c[0] == "refuse", c.arg(2), true, true
		}
	case "false-death":
		if p != nil && p.pod != nil && !p.dead {
			p.pod.misreported = true
			ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "the shim has died: " + string(p.pod.log)}}
			w.report(0, &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: ended}}}})
		}
	case "snapshot":
		w.trouble.backup = &backup{w.server.revision, slices.Clone(w.server.leases), slices.Clone(w.server.objects)}
		return true
	case "restore":
		w.restore(w.duration(c.arg(1)), c.arg(2) == "bump")
	case "progress":
		w.expectProgress()
		return true
	default:
		return false
	}
	w.Counts.Faults++
	return true
}

func (p *process) delay() time.Duration { return max(p.way.delay, p.trouble.everybody.delay) }

func (p *process) watchLag() time.Duration { return max(p.way.lag, p.trouble.everybody.lag) }

func (w *world) endTrouble() {
	w.trouble = trouble{}
	for _, p := range w.processes {
		p.way = way{}
	}
	for _, l := range w.server.lives {
		l.refusing = false
	}
}

var errDenied = errors.New("admission denied the request")

// denies reports whether admission refuses a process's change to an object. A change of its status passes.
func (p *process) denies(before, after *object) bool {
	l := before.life
	return l.refusing && (l.refusedTo == "" || l.refusedTo == p.environment) && !reflect.DeepEqual(before.ObjectMeta, after.ObjectMeta)
}

// refusals lets admission refuse an object from its creation or later, and relent, while it is routed about.
func (g *generator) refusals() {
	x := g.object()
	if g.random.IntN(3) > 0 {
		g.say("recreate", x, g.route())
	}
	g.say("refuse", x, pick(g, "", "", pick(g, g.environments...)))
	g.say("wait", g.upTo(40*time.Second))
	if g.random.IntN(2) == 0 {
		g.say("relent", x)
	}
	g.say("route", x, g.route())
}

// checkQuota refuses a new Lease for which there is no room.
func (w *world) checkQuota(name string) error {
	if w.trouble.quota == 0 || len(w.server.leases) < w.trouble.quota {
		return nil
	}
	return apierrors.NewForbidden(coordinationv1.Resource("leases"), name, errors.New("exceeded quota: leases"))
}

// restore takes the server back to the snapshot, in the middle of an outage.
func (w *world) restore(outage time.Duration, bump bool) {
	b, s := w.trouble.backup, &w.server
	if b == nil {
		return
	}
	// The requests that are on their way land first.
	const landing = 6 * time.Second
	for _, p := range w.processes {
		p.impair("refused", "leases", landing+outage)
		p.impair("refused", "objects", landing+outage)
	}
	w.wait(landing)
	s.leases, s.objects = slices.Clone(b.leases), append(slices.Clone(b.objects), make([]*object, len(s.objects)-len(b.objects))...)
	if s.revision += 1000; !bump {
		s.revision = b.revision
	}
	for _, l := range s.lives {
		l.written, l.strippedAt = nil, 0
	}
	for _, p := range w.processes {
		if bump {
			p.relist()
			continue
		}
		// An informer watches on from a version that the server has not reached, and hears nothing.
		p.objectWatch.session++
		p.objectWatch.open, p.informer.stuck = false, true
		p.listLeases()
	}
}

func (w *world) expectProgress() {
	for _, o := range w.server.objects {
		if o != nil {
			w.change(Command{"touch", o.Name})
		}
	}
	w.Counts.Progressed++
	w.await("G8", w.standstill)
}

// standstill names work that leader election would have done by now, or returns "".
func (w *world) standstill() string {
	for _, o := range w.server.objects {
		if o == nil {
			continue
		}
		environment, _ := w.destination(o)
		switch {
		case len(w.staff(environment)) == 0:
		case o.DeletionTimestamp != nil:
			return o.Name + " is not cleaned up"
		case o.observed != o.Generation:
			return "nobody reconciles " + o.Name
		}
	}
	staff := w.staff(defaultEnvironment)
	if len(staff) > 0 && !slices.ContainsFunc(staff, func(p *process) bool { return p.view.Leader() && p.valid() }) {
		return fmt.Sprintf("nobody leads %s", defaultEnvironment)
	}
	return ""
}

// troubledHistory puts a cluster at rest into trouble, and then expects progress after each
// of a few ordinary events.
func (g *generator) troubledHistory() {
	g.say("controllers", pick(g, "ordinary", "finalize,deleted,released"))
	g.say("pods", pick(g, "", "off"))
	g.say("work", pick(g, "50ms", "1s"))
	for _, environment := range append([]string{"prod"}, g.environments...) {
		g.start(environment)
	}
	for _, name := range g.objects {
		g.say("create", name, pick(g, "", "", pick(g, g.environments...)))
	}
	g.say("wait", "15s")
	g.say("snapshot")
	// A restore that undoes no renewal is for the caches to notice, which is I/O.
	g.say("wait", "4s")

	// A request that takes 5 s is too slow for leader election too, unless a peer has a better way.
	delay := func() { g.say("delay", "all", g.upTo(4900*time.Millisecond)) }
	lag := func() { g.say("watch-lag", pick(g, "all", g.process()), g.upTo(20*time.Second)) }
	falseDeath := func() { g.say("false-death", g.process()) }
	events := []func(){g.replace, g.replace, func() { g.say("route", g.object(), pick(g, g.environments...)) }}
	switch g.random.IntN(8) {
	case 0:
		delay()
	case 1:
		lag()
	case 2:
		delay()
		lag()
	case 3:
		g.say("delay", pick(g, "a", "b"), g.upTo(12*time.Second))
	case 4:
		g.say("quota")
	case 5:
		events = append(events, falseDeath, falseDeath)
	case 6:
		x := g.object()
		g.say("create", x+x)
		g.say("refuse", x+x)
		g.say("refuse", x)
		g.objects = []string{x, x + x}
	default:
		events = append(events, func() { g.say("restore", g.upTo(25*time.Second), pick(g, "", "bump")) })
		events = append(events, events[len(events)-1])
	}
	for range 2 + g.random.IntN(3) {
		g.say("wait", g.upTo(20*time.Second))
		pick(g, events...)()
		g.say("progress")
	}
}

// replace ends a process and starts another, in either order.
func (g *generator) replace() {
	old := g.process()
	g.running = slices.DeleteFunc(g.running, func(name string) bool { return name == old })
	steps := []func(){func() { g.say(pick(g, "stop", "kill"), old) }, func() { g.start(g.started[old[0]-'a']) }}
	first := g.random.IntN(2)
	steps[first]()
	g.say("wait", g.upTo(3*time.Second))
	steps[1-first]()
}
