package sim

import (
	"time"

	"envshard.dev/envshard/internal/protocol/format"
)

// hearsWithin is how long a process can work without hearing of a write to a Lease. It
// stops unless a renewal that it sent after that write comes back on the same watch.
const hearsWithin = 2 * leaseDuration

// A widePause is the script's pause of the namespace or of the whole operator.
type widePause struct {
	holds, whole bool
	since        time.Duration
	// version is that of the Lease. A script can also delete or garble it.
	version string
}

// pauseWide is "hold-all namespace|operator|other", as "envshard pause" does, or "resume-all".
// The other namespace has no object, so its pause must stop nothing.
func (w *world) pauseWide(c Command) {
	var pauses format.Pauses
	next := widePause{since: w.now}
	if c[0] == "hold-all" {
		pauses = format.Pauses{{Namespace: map[string]string{"namespace": objectNamespace, "other": "other"}[c.arg(1)]}}
		next.holds, next.whole = c.arg(1) != "other", c.arg(1) == "operator"
	}
	if w.writeLease(w.roster().SetPauses(pauses)) == nil { // A quota may refuse it.
		next.version = w.pausesVersion()
		w.widePause = next
	}
}

func (w *world) pausesVersion() string {
	if at := w.server.findLease(operator + ".pauses.envshard.dev"); at >= 0 {
		return w.server.leases[at].Version
	}
	return ""
}

// judgeWidePause judges the start of a reconcile of an object, or of a key that has no namespace.
func (p *process) judgeWidePause(name string, namespaced bool) {
	if pause := p.widePause; pause.holds && (namespaced || pause.whole) && p.now-pause.since > hearsWithin && p.pausesVersion() == pause.version {
		p.violate("pause", "%s reconciles %s, whose namespace or operator has been paused for %s", p.name, name, p.now-pause.since)
	}
}

// pauseWide pauses everything, often for long enough that every process must have heard.
func (g *generator) pauseWide() {
	g.say("hold-all", pick(g, "namespace", "operator", "other"))
	g.say("wait", pick(g, g.upTo(time.Second), "21s"))
	g.say("touch", g.object())
	if g.random.IntN(2) == 0 {
		g.say("wait", g.upTo(2*time.Second))
		g.say("resume-all")
	}
}
