package adopt

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// A Placement says where a controller runs.
type Placement string

// The placements. The first three are sharded.
const (
	Sharded       Placement = "sharded"
	Unclaimed     Placement = "unclaimed"
	Follows       Placement = "follows"
	Leader        Placement = "leader"
	EveryInstance Placement = "every-instance"
)

const corePackage = "k8s.io/api/core/v1"

func (c *Controller) sharded() bool { return c.Placement != Leader && c.Placement != EveryInstance }

// judge finds what the controllers do, mends what it can, and places each.
func (a *adoption) judge() {
	var judged []*Controller
	var workers []findings.Worker
	for _, c := range a.Controllers {
		if !c.adopted && a.needsNoLeader(c) {
			c.Placement, c.Reason = EveryInstance, "It needs no leader election."
		} else {
			judged, workers = append(judged, c), append(workers, c.worker)
		}
	}
	var configs []ssa.Value
	for _, m := range a.managers {
		configs = append(configs, m.config())
	}
	found := findings.Find(a.Program, a.comments, append(workers, a.leadersRunnables()...), configs)
	for i, c := range judged {
		c.findings = found[i]
		for _, f := range c.findings {
			if f.File = a.relative(f.File); f.Reason != "" {
				a.Accepted = append(a.Accepted, f)
			} else {
				f.Mended = a.mend(f)
				a.Findings = append(a.Findings, f)
			}
		}
		if !c.adopted {
			c.Placement, c.Reason = a.place(c)
			if c.sharded() && slices.ContainsFunc(c.findings, func(f *findings.Finding) bool { return !f.Mended && f.Reason == "" }) {
				a.notef("The controller %s is safe to shard with its findings of context. Once it is, this command exits with 1 until they are mended or accepted.", c.Name)
			}
		} else if !a.seesCode(c) {
			a.notef("The reconciler of %s is outside the module, and was not checked.", c.Name)
		}
	}
	for _, c := range a.Controllers {
		if c.Placement == Unclaimed && !c.adopted && a.isOf(c, "Pod") {
			a.proposeFollows(c)
		}
		// Objects of a built-in kind, or of one that is chosen at run time, may be anybody's.
		if c.Placement == Sharded && !c.adopted && slices.ContainsFunc(a.kindsOf(c), func(kind program.Name) bool { return kind.In("k8s.io/api", "k8s.io/apimachinery") }) {
			a.notef("Each object that the controller %s reconciles gets an annotation and two labels. If they are not the operator's to write, add envshard.Unclaimed().", c.Name)
		}
	}
}

func (a *adoption) needsNoLeader(c *Controller) bool {
	var values []ssa.Value
	for _, options := range c.options {
		values = append(values, a.Assigned(options, "NeedLeaderElection")...)
	}
	if len(values) == 0 { // The manager's options have a default for every controller.
		for store := range program.Instructions[*ssa.Store](a.manager.call.Parent()) {
			if field, ok := store.Addr.(*ssa.FieldAddr); ok && program.TypeName(field.X.Type()).Is(program.ControllerRuntime+"/pkg/config", "Controller") &&
				program.FieldOf(field.X, field.Field).Name() == "NeedLeaderElection" {
				values = append(values, store.Val)
			}
		}
	}
	return len(values) == 1 && a.isFalse(values[0])
}

func (a *adoption) seesCode(c *Controller) bool {
	return !c.delegates && slices.ContainsFunc(a.Reach(c.worker.Roots, nil).Functions, func(fn *ssa.Function) bool { return fn.Syntax() != nil })
}

func (a *adoption) isOf(c *Controller, kind string) bool {
	return slices.Contains(a.kindsOf(c), program.Name{Package: corePackage, Type: kind})
}

// place shards a controller, unless there is any doubt that it would stay right.
func (a *adoption) place(c *Controller) (Placement, string) {
	var rules []string
	for _, f := range c.findings {
		if f.Unsafe() && !slices.Contains(rules, string(f.Rule)) {
			rules = append(rules, string(f.Rule))
		}
	}
	other := slices.IndexFunc(c.managers, func(m *manager) bool { return m != a.manager && !m.adopted && !m.forTests })
	switch kept := a.comments.KeepsOnLeader(c.built); {
	case kept != "":
		return Leader, "A comment keeps it there: " + kept
	case len(rules) > 0:
		return Leader, fmt.Sprintf("Sharding could make it wrong: see its findings of %s.", strings.Join(rules, ", "))
	case c.obstacle != "":
		return Leader, c.obstacle
	case other >= 0:
		return Leader, fmt.Sprintf("The manager at %s runs it too, and is not envshard's. Adopt that one first.", a.where(c.managers[other].site.Pos()))
	case len(c.managers) == 0 && !a.reachedFromMain(c):
		return Leader, "Nothing shows that the operator's manager runs it. If it does, pass it to controller.Complete yourself."
	case !a.seesCode(c):
		return Leader, "Its reconciler is outside the module, and cannot be checked. If its reconciles share no memory, pass it to controller.Complete yourself."
	}

	placement, reason := Sharded, ""
	switch {
	case c.object == nil:
		placement, reason = Unclaimed, "Its keys name no one kind."
	case a.isOf(c, "Node"):
		placement, reason = Unclaimed, "Nothing is to be written on Nodes."
	case a.isOf(c, "Pod"):
		placement, reason = Unclaimed, "Nothing is to be written on Pods."
	}
	if clash := a.clash(c, placement); clash != "" {
		return Leader, clash
	}
	if obstacle := a.obstacleToRewrite(c); obstacle != "" {
		return Leader, obstacle
	}
	return placement, reason
}

// reachedFromMain is for a controller whose manager comes by way of a dependency, such as one that injects it.
func (a *adoption) reachedFromMain(c *Controller) bool {
	var roots []*ssa.Function
	for _, fn := range a.Functions {
		if fn.Name() == "main" && fn.Parent() == nil {
			if own := []*ssa.Function{fn, fn.Pkg.Func("init")}; a.Reach(own, nil).Has(a.manager.call.Parent()) {
				roots = append(roots, own...)
			}
		}
	}
	return a.Reach(roots, nil).Has(c.call.Parent())
}

// clash says why the library would refuse a controller beside another of its kind, or returns "".
func (a *adoption) clash(c *Controller, placement Placement) string {
	for _, other := range a.Controllers {
		if other == c || other.Placement == "" || !other.sharded() {
			continue
		}
		for _, theirs := range a.kindsOf(other) {
			for _, ours := range a.kindsOf(c) {
				switch {
				case ours.In("k8s.io/apimachinery") || ours.Type != theirs.Type || path.Dir(ours.Package) != path.Dir(theirs.Package):
				case ours != theirs:
					return fmt.Sprintf("The controller %s is sharded with another version of %s. Use one version in both.", other.Name, ours.Type)
				case other.Placement != placement:
					return fmt.Sprintf("The controller %s places %s in a way of its own. Pass this one to controller.Complete yourself, with the same option.", other.Name, ours.Type)
				}
			}
		}
	}
	return ""
}

// proposeFollows names the root only if there is no choice. The Pods may as well work for a kind that stays on the leader.
func (a *adoption) proposeFollows(pods *Controller) {
	root := "Parent"
	var candidates []string
	for _, c := range a.Controllers {
		if kinds := a.kindsOf(c); c.Placement != Unclaimed && len(kinds) == 1 {
			if candidates = append(candidates, kinds[0].Type); c.Placement == Sharded {
				root = kinds[0].Type
			}
		}
	}
	if len(slices.Compact(candidates)) > 1 {
		root = "Parent"
	}
	a.notef("If the Pods of the controller %s work for a %s, replace Unclaimed() with Follows(&%[2]s{}, nil), so that they go where that goes. "+
		"If it is not their controller owner, give a function that finds it in place of nil.", pods.Name, root)
}
