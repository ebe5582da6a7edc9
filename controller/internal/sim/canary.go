package sim

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

const canaryLease = operator + ".canary.envshard.dev"

// canary changes the percentage, often while some process is late to hear of it.
func (g *generator) canary() {
	if g.random.IntN(2) == 0 {
		g.say(pick(g, "stale", "slow"), g.process(), pick(g, "leases", "leases", "both"), g.upTo(8*time.Second))
	}
	for range 1 + g.random.IntN(3) {
		if g.random.IntN(12) == 0 {
			g.say("canary")
		} else {
			g.say("canary", pick(g, "canary", "canary", "canary", pick(g, g.environments...)), pick(g, "0", "30", "60", "100", strconv.Itoa(g.random.IntN(101))))
		}
		g.say("wait", g.upTo(pick(g, 50*time.Millisecond, 2*time.Second)))
	}
}

func (w *world) setCanary(c Command) {
	if len(c) == 1 {
		_ = w.writeLease(lease.Request{Record: w.storedCanary(), Delete: true}) // There may be none.
		return
	}
	percent, err := strconv.Atoi(c.arg(2))
	var request lease.Request
	if err == nil {
		request, err = w.roster().SetCanary(format.Canary{Environment: c[1], Percent: percent})
	}
	if err == nil {
		err = w.writeLease(request)
	}
	if err != nil {
		w.violate("script", "%v", err)
	}
}

func (w *world) storedCanary() lease.Record {
	if at := w.server.findLease(canaryLease); at >= 0 {
		return w.server.leases[at]
	}
	return lease.Record{Name: canaryLease}
}

// unrouted says where an object without a route belongs, by the rules of the manual.
func (w *world) unrouted(o *object) string {
	var asked struct {
		Format, Percent int
		Environment     string
		Build           string
	}
	if json.Unmarshal([]byte(w.storedCanary().Data), &asked) != nil || asked.Format != 1 {
		return defaultEnvironment
	}
	staff := w.staff(asked.Environment)
	if asked.Build != "" && slices.ContainsFunc(staff, func(p *process) bool { return p.build+"/" != asked.Build }) {
		return defaultEnvironment
	}
	name := o.Namespace + "/" + o.Name
	if at := w.server.findLease(operator + "." + asked.Environment); at >= 0 && strings.Contains(w.server.leases[at].Data, `"byNamespace":true`) {
		name = o.Namespace // A canary that partitions by namespace keeps each whole.
	}
	if rank := xxhash.Sum64String(name) >> 32 % 100; int(rank) < asked.Percent && len(staff) > 0 {
		return asked.Environment
	}
	return defaultEnvironment
}

func (w *world) countCanaried() {
	for _, o := range w.server.objects {
		if o == nil || o.Annotations[w.keys.Route]+w.server.namespaceRoute != "" {
			continue
		}
		if owner := w.owner(o); owner != nil && owner.environment != defaultEnvironment && owner.environment == w.unrouted(o) {
			w.Counts.Canaried++
		}
	}
}
