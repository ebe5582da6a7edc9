package sim

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// Generate returns the history of a seed.
func Generate(seed uint64) Script {
	g := &generator{random: rand.New(rand.NewPCG(seed, 2)), script: Script{Seed: seed}}
	g.caches = pick(g, []string{"full"}, []string{"partitioned"}, []string{"full", "partitioned"})
	g.environments = pick(g, []string{"prod"}, []string{"prod", "laptop"}, []string{"prod", "laptop"}, []string{"prod", "laptop", "staging"})
	g.objects = []string{"x", "y", "z", "w"}[:2+g.random.IntN(3)]
	// With the leader as the only watcher, two instances are a crowd. With a second, four are.
	if seed%17 < 6 {
		g.say("watchers", pick(g, "1", "1", "2"))
	}
	if seed%11 == 10 {
		g.troubledHistory()
		return g.script
	}

	// Each history has a few kinds of trouble, and much of them: races need
	// the same kinds to meet again and again.
	var kinds []func()
	for _, kind := range []func(){g.lifecycle, g.freeze, g.network, g.network, g.clocks, g.outage, g.routes, g.routes, g.loans, g.deletions, g.meddle, g.closeCall, g.dither, g.lags, g.filtering, g.vanish} {
		if g.random.IntN(5) < 2 {
			kinds = append(kinds, kind)
		}
	}
	// If every trace of an instance is deleted, nobody can know that its lease
	// duration was longer than their own. So a history has one or the other.
	if g.random.IntN(4) == 0 {
		kinds = append(kinds, g.leases)
	} else {
		g.mixed = g.random.IntN(3) == 0
		// A reservation is in a Lease, and goes with it.
		if seed%13 < 2 {
			kinds = append(kinds, g.refusals, g.refusals)
		}
	}
	kinds = append(kinds, pick(g, g.lifecycle, g.freeze, g.routes))

	g.repartitioned = seed%8 == 0 || seed%40 == 1

	if g.operator(); seed%4 == 1 {
		g.say("followers")
		kinds = append(kinds, g.followers)
		g.replaced = seed%12 == 1
	}
	if seed%9 == 2 {
		g.say("erasing")
	}
	if seed%16 < 3 {
		kinds = append(kinds, g.restart)
	}
	if seed%3 == 0 {
		g.say("pods")
		kinds = append(kinds, g.crash, g.crash)
	}
	if seed%5 == 0 {
		kinds = append(kinds, g.health)
	}
	// Routes win over a canary, so its histories have fewer.
	if g.canaried = seed%7 < 2; g.canaried {
		g.environments = append(g.environments, "canary")
		kinds = append(kinds, g.canary, g.canary, g.canary)
	}
	if seed%7 == 1 {
		g.say("build", "v1", pick(g, "", "40,100"))
		kinds = append(kinds[:len(kinds)-2], g.rollOut, g.rollOut)
	}
	g.say("busy")
	if g.random.IntN(3) == 0 {
		g.say("jitter")
	}
	for _, environment := range append([]string{"prod"}, g.environments[g.random.IntN(2):]...) {
		g.start(environment)
	}
	for seed%17 < 6 && len(g.running) < 4 {
		g.start(pick(g, "prod", "prod", g.environments[len(g.environments)-1]))
	}
	for _, name := range g.objects {
		g.say("create", name, g.route())
	}
	for range 6 + g.random.IntN(14) {
		if pause := pick(g, 0, 30*time.Millisecond, 500*time.Millisecond, 3*time.Second, 3*time.Second, 12*time.Second); pause > 0 {
			g.say("wait", g.upTo(pause))
		}
		pick(g, kinds...)()
	}
	g.say("wait", g.upTo(15*time.Second))
	return g.script
}

type generator struct {
	random *rand.Rand
	script Script

	caches, environments, objects []string
	// mixed gives processes different lease durations, and repartitioned
	// different ways to partition.
	mixed, repartitioned bool
	// replaced has its versions place the unclaimed key in different ways.
	replaced bool
	// canaried has a percentage of the objects go to one environment after another.
	canaried bool
	// running has the names of processes that were not told to end, and started
	// the environment of every process.
	running, keepers []string
	started          []string
}

func pick[T any](g *generator, choices ...T) T { return choices[g.random.IntN(len(choices))] }

func (g *generator) say(words ...string) {
	g.script.Commands = append(g.script.Commands, slices.DeleteFunc(words, func(word string) bool { return word == "" }))
}

func (g *generator) upTo(limit time.Duration) string {
	return (time.Duration(1+g.random.Int64N(limit.Milliseconds())) * time.Millisecond).String()
}

// span is the length of a fault: around a lease duration, more often than not.
func (g *generator) span() string {
	return g.upTo(pick(g, 4*time.Second, 14*time.Second, 14*time.Second, 25*time.Second))
}

// operator chooses what the author has written.
func (g *generator) operator() {
	controllers := []string{"controllers"}
	for range pick(g, 1, 1, 2, 2, 3) {
		controllers = append(controllers, pick(g, "ordinary", "finalize", "finalize,deleted,released", "finalize,deleted,released", "deleted,released")+pick(g, "", "", ",picky"))
	}
	g.say(controllers...)
	if filter := pick(g, "", "", "", "release", "restore"); filter != "" {
		g.say("filter", filter)
	}
	if limit := pick(g, "", "", "3s", "7s"); limit != "" {
		g.say("give-up-after", limit)
	}
}

func (g *generator) name(environment string) string {
	name := string(rune('a' + len(g.started)))
	g.started, g.running = append(g.started, environment), append(g.running, name)
	return name
}

func (g *generator) start(environment string) {
	duration := ""
	if g.mixed {
		duration = pick(g, "", "6s", "14s")
	}
	if len(g.started) == 0 || len(g.caches) > 1 {
		g.say("cache", pick(g, g.caches...))
	}
	if g.repartitioned {
		g.say("partition-by", pick(g, "name", "namespace"))
	}
	if g.replaced {
		g.say("group-on", pick(g, "leader", "partition", "partition"))
	}
	g.say("start", g.name(environment), environment, duration)
}

func (g *generator) process() string {
	if len(g.running) == 0 {
		g.start("prod")
	}
	return pick(g, g.running...)
}

func (g *generator) object() string { return pick(g, g.objects...) }

func (g *generator) route() string {
	if g.canaried && g.random.IntN(3) > 0 {
		return ""
	}
	a, b := pick(g, g.environments...), pick(g, g.environments...)
	return pick(g, "", a, a, a, a+","+b, a+",prod", a+",prod", pick(g, "nowhere", "laptop;prod", a))
}

func (g *generator) lifecycle() {
	// Objects are named from the other end of the alphabet.
	room := len(g.running) < 5 && len(g.started) < 20
	old := g.process()
	switch n := g.random.IntN(8); {
	case n < 2 && room:
		g.start(pick(g, g.environments...))
		return
	case n == 2:
		g.say("stand-by", old, g.span())
		return
	case n < 6 && room: // A rolling update, or a restart.
		g.start(g.started[old[0]-'a'])
		g.say("wait", g.upTo(time.Second))
	}
	g.running = slices.DeleteFunc(g.running, func(name string) bool { return name == old })
	if g.random.IntN(4) == 0 {
		g.say(pick(g, "held", "late", "mute"), old, "objects", g.span())
		g.say("wait", g.upTo(2*time.Second))
	}
	g.say(pick(g, "stop", "kill"), old)
}

// crash kills a process in a pod, often while its writes are on their way.
func (g *generator) crash() {
	p := g.process()
	switch n := g.random.IntN(8); {
	case n == 0:
		g.say("delete-pod", p)
	case n == 1:
		g.say("late-statuses", p, g.span())
	case len(g.started) < 20:
		if n < 5 {
			g.say(pick(g, "late", "queued", "slow"), p, pick(g, "objects", "both"), g.span())
			g.say("wait", g.upTo(3*time.Second))
		}
		g.say("kill", p)
		g.running = slices.DeleteFunc(g.running, func(name string) bool { return name == p })
		g.say("wait", g.upTo(2*time.Second))
		g.start(g.started[p[0]-'a'])
	}
}

// health takes partitions from a process for a while, pauses an object, or lets load build up.
func (g *generator) health() {
	switch g.random.IntN(8) {
	case 0:
		g.say("wait", "90s")
	case 1, 2:
		g.say(pick(g, "hold", "hold", "resume"), g.object())
	case 3:
		g.pauseWide()
	default:
		g.say(pick(g, "stuck", "drain"), g.process(), g.span())
	}
}

// freeze and clocks never both put one process to sleep and set its wall clock
// back: then neither of its clocks would tell how much time has passed.
func (g *generator) freeze() {
	p := g.process()
	if p[0]%2 == 0 {
		g.say("pause", p, g.span())
	} else {
		g.say(pick(g, "pause", "sleep"), p, g.span())
	}
}

func (g *generator) clocks() {
	switch p := g.process(); {
	case g.random.IntN(3) > 0:
		g.say("drift", p, pick(g, "0.955", "1.05"))
	case p[0]%2 == 0:
		g.say("jump", p, pick(g, "-5m", "-3s", "5m", "6s"))
	default:
		g.say("jump", p, pick(g, "5m", "6s"))
	}
}

func (g *generator) network() {
	if g.random.IntN(12) == 0 {
		g.say("relist", g.process())
		return
	}
	g.say(pick(g, "cut", "refused", "held", "mute", "late", "late", "slow", "queued", "stale", "stale"), g.process(), pick(g, "leases", "objects", "both"), g.span())
}

func (g *generator) outage() { g.say("outage", pick(g, "held", "refused"), g.span()) }

func (g *generator) routes() {
	if g.random.IntN(6) == 0 {
		g.say("route-namespace", g.route())
	} else {
		g.say("route", g.object(), g.route())
	}
}

// closeCall brings a process back just as the others give it up.
func (g *generator) closeCall() {
	p := g.process()
	absence := 7500*time.Millisecond + time.Duration(g.random.Int64N(4500))*time.Millisecond
	if g.random.IntN(2) == 0 {
		g.say("pause", p, absence.String())
	} else {
		g.say("refused", p, "leases", absence.String())
	}
	g.say("stale", p, "objects", "16s")
	g.say("route", g.object(), pick(g, g.environments...))
	g.say("wait", "7s")
	for _, other := range g.running {
		g.say(pick(g, "slow", "queued"), other, "leases", "8s")
	}
	g.say("wait", (absence - 7*time.Second + time.Duration(g.random.Int64N(1500))*time.Millisecond).String())
	g.say("stale", p, "leases", g.upTo(8*time.Second))
}

// dither routes an object to and fro while writes to it are on their way.
func (g *generator) dither() {
	p, x := g.process(), g.object()
	g.say(pick(g, "late", "queued"), p, "objects", g.upTo(4*time.Second))
	for range 3 {
		g.say("route", x, pick(g, g.environments...))
		g.say("wait", g.upTo(3*time.Second))
	}
	g.say("stale", p, "objects", g.upTo(8*time.Second))
}

func (g *generator) loans() {
	if len(g.keepers) == 0 || (g.random.IntN(4) == 0 && len(g.started) < 20) {
		environment := g.environments[len(g.environments)-1]
		g.keepers = append(g.keepers, g.name(environment))
		g.say("keep", g.keepers[len(g.keepers)-1], environment)
		g.say("wait", "100ms")
	}
	if g.random.IntN(3) == 0 {
		g.say("offer", g.object(), pick(g, "yes", "yes", ""))
	} else {
		g.say("lend", g.object(), pick(g, g.keepers...))
	}
}

func (g *generator) deletions() {
	switch x := g.object(); g.random.IntN(8) {
	case 4:
		g.say("fail", x)
		g.say("delete", x)
	case 0:
		g.say("recreate", x, g.route())
	case 1:
		g.say("recreate", x, g.route())
		g.say("race-delete", x)
	case 2:
		g.say("create", x, g.route())
	case 3:
		g.say("finalizer", x, pick(g, "example.com/other", formerFinalizer))
	default:
		g.say("delete", x)
	}
}

// vanish deletes an object at about the time that it moves.
func (g *generator) vanish() {
	x := g.object()
	pick(g, g.lifecycle, func() { g.say("route", x, g.route()) })()
	g.say("wait", g.upTo(pick(g, 60*time.Millisecond, time.Second)))
	g.say("delete", x)
	g.say("wait", g.upTo(time.Second))
	g.say("create", x, g.route())
}

func (g *generator) restart() {
	g.say("restart", g.process(), pick(g, "0", "0", "1"), g.upTo(pick(g, 100*time.Millisecond, 10*time.Second)))
}

func (g *generator) lags() { g.say("lag", g.process(), pick(g, lagNames[:]...), g.span()) }

func (g *generator) filtering() { g.say(pick(g, "unmatch", "unmatch", "match"), g.object()) }

func (g *generator) meddle() {
	switch x := g.object(); g.random.IntN(6) {
	case 0:
		g.say("copy", x, x+x)
	case 1:
		g.say("label", x, "holder", pick(g, append([]string{"", "nowhere"}, g.environments...)...))
	case 2:
		g.say("label", x, "partition", pick(g, "", "many", strconv.Itoa(g.random.IntN(256))))
	default:
		g.say(pick(g, "strip", "garble", "replace", "erase", "erase", "touch"), x)
	}
}

func (g *generator) leases() {
	g.say(pick(g, "delete-lease", "delete-lease", "garble-lease", "newer-lease"), pick(g, g.process(), pick(g, g.environments...), "all"))
}
