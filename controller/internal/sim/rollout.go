package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

// This file lets leaders carry out rollouts, and judges what they do.

// canaryEnvironment is the one whose processes run the build that a script chooses.
const canaryEnvironment = "canary"

// rollouts is what a world knows of them.
type rollouts struct {
	// build and offer are for the processes of canaryEnvironment that start next. Once
	// there is a build, each new process of any environment reports its work.
	build string
	offer rollout.Plan
	// offered has the builds and plans that leaders have started from flags, and that have not lost their
	// percentage to another build or by stopping. A person who replaces the Lease makes it forget them.
	offered []string
}

// failsAll says that a build fails to reconcile any object.
func failsAll(build string) bool { return strings.HasPrefix(build, "bad") }

// rollOut starts another build of the canary, with a plan in its flags or from a person.
func (g *generator) rollOut() {
	steps := pick(g, "100", "40,100", "40,100")
	if g.random.IntN(2) == 0 {
		g.say("rollout", steps)
		g.say("wait", g.upTo(30*time.Second))
		return
	}
	old := slices.DeleteFunc(slices.Clone(g.running), func(name string) bool { return g.started[name[0]-'a'] != canaryEnvironment })
	if g.say("build", pick(g, "v1", "v2", "bad"), pick(g, steps, steps, "")); len(g.started) < 20 {
		g.start(canaryEnvironment)
		g.say("wait", g.upTo(3*time.Second))
		for _, name := range old {
			g.say("stop", name)
			g.running = slices.DeleteFunc(g.running, func(other string) bool { return other == name })
		}
	}
	g.say("wait", g.upTo(30*time.Second))
}

func (w *world) plan(steps string) (plan rollout.Plan) {
	if steps == "" {
		return plan
	}
	var err error
	if plan.Steps, err = rollout.ParseSteps(steps); err != nil {
		w.violate("script", "%v", err)
	}
	plan.Interval, plan.Timeout = metav1.Duration{Duration: leaseDuration}, metav1.Duration{Duration: 4 * leaseDuration}
	return plan
}

// startRollout does what "envshard canary --steps" does, or nothing where that would refuse.
func (w *world) startRollout(steps string) {
	roster, plan := w.roster(), w.plan(steps)
	stored, _ := roster.Canary()
	e := roster.Figures(canaryEnvironment, lease.Instant{})
	if _, _, single := e.Build(); single && len(plan.Steps) > 0 {
		if request, err := roster.SetCanary(stored.Start(e, plan, time.Time{})); err == nil {
			_ = w.writeLease(request) // It was made from the stored version just now.
		}
	}
}

func (w *world) storedRollout() format.Canary {
	stored, _ := w.roster().Canary()
	return stored
}

// setBuild makes a process of the canary what the script has last asked for.
func (p *process) setBuild(config *member.Config) {
	if p.build = "v0"; p.environment == canaryEnvironment && !p.keeper {
		p.build, config.Offer = cmp.Or(p.rollouts.build, p.build), p.rollouts.offer
	}
	config.Build = p.build
	if p.rollouts.build != "" && !p.keeper {
		p.later(0, p.reportWork)
	}
}

// reportWork stands for the instance's meter and survey.
func (p *process) reportWork() {
	stored, version := p.view.Rollout()
	work := &format.Work{Survey: rollout.Survey{Of: version, Partitions: p.view.Partitions().Len()}}
	for _, e := range p.entries {
		if e.tracker == nil || e.tracker.Held() == nil {
			continue
		}
		if work.Objects++; failsAll(p.build) {
			work.Failing++
		}
		object := decision.Object{Meta: e.tracker.Held(), Keys: &p.keys, NamespaceRoute: p.server.namespaceRoute}
		switch due := p.view.Resolve(object, p.clock()).Source == decision.FromCanary; {
		case due && p.view.IsDefault():
			work.Survey.Leaving++
		case due && stored.Build != "" && stored.Build != rollout.BuildOf(p.build, "") && p.environment == stored.Environment && p.view.Partitions().Len() > 0:
			p.violate("rollout", "%s runs %s, and keeps an object by the percentage of %s", p.name, p.build, stored.Build)
		}
	}
	p.member.Report(format.Health{Stuck: p.stuck, Work: work})
	p.later(p.duration/4, p.reportWork)
}

// judgeRollout takes the canary as it was before a process wrote its Lease.
func (p *process) judgeRollout(before format.Canary) {
	r, after := &p.rollouts, p.storedRollout()
	attempt := func(c format.Canary) string { return fmt.Sprint(c.Environment, c.Build, c.Plan.Steps) }
	started := after.Number != before.Number && len(after.Plan.Steps) > 0 && after.Active()
	if len(before.Offers) == 0 {
		r.offered = nil
	} else if before.Active() && (started || after.State == rollout.Ended) {
		r.offered = slices.DeleteFunc(r.offered, func(other string) bool { return other == attempt(before) })
	}
	switch {
	case after.Percent > before.Percent && (after.Percent != before.Next() || after.Build != before.Build):
		p.violate("rollout", "%s gives %s %d%%, which is not the step that was due", p.name, after.Build, after.Percent)
	case started && slices.Contains(r.offered, attempt(after)):
		p.violate("rollout", "%s starts the plan of %s a second time", p.name, after.Build)
	case started:
		r.offered = append(r.offered, attempt(after))
	case after.State == rollout.RolledBack:
		p.Counts.RolledBack++
	case after.State == rollout.Completed && before.State == rollout.Trying:
		p.Counts.RolledOut++
	}
}

// unfinishedRollout describes what a leader should have dealt with by the time that all is at rest, or returns "".
func (w *world) unfinishedRollout() string {
	stored := w.storedRollout()
	if w.rollouts.build == "" || len(w.staff(defaultEnvironment)) == 0 || len(w.staff(stored.Environment)) == 0 {
		return ""
	}
	if stored.State == rollout.Preparing || stored.State == rollout.Trying {
		return "the rollout does not end: " + stored.Describe()
	}
	for _, o := range w.server.objects {
		if o == nil || o.Annotations[w.keys.Route]+w.server.namespaceRoute != "" {
			continue
		}
		if owner := w.owner(o); owner != nil && failsAll(owner.build) && owner.environment == w.unrouted(o) {
			return fmt.Sprintf("%s fails every object, and keeps %s: %s", owner.name, o.Name, stored.Describe())
		}
	}
	return ""
}
