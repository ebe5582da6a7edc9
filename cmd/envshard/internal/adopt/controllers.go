package adopt

import (
	"cmp"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

const (
	builderPackage    = program.ControllerRuntime + "/pkg/builder"
	controllerPackage = program.ControllerRuntime + "/pkg/controller"
	reconcilePackage  = program.ControllerRuntime + "/pkg/reconcile"
)

// A Controller is a call that builds one.
type Controller struct {
	Name      string    `json:"name"`
	File      string    `json:"file"`
	Line      int       `json:"line"`
	Placement Placement `json:"placement"`
	// Reason says why it has that placement, unless that is Sharded.
	Reason string `json:"reason,omitempty"`

	call *ssa.Call
	site program.Site
	// built has the positions of the calls that begin and end its building.
	built []token.Pos
	// adopted says that the call is envshard's already.
	adopted bool
	// managers are those that it may be added to.
	managers []*manager
	worker   findings.Worker
	findings []*findings.Finding
	// delegates says that its reconciler passes requests on to one outside the module.
	delegates bool
	// object is an object of its kind, and objectCall the call that is given it. Both are nil if its keys name no one kind.
	object     ssa.Value
	objectCall *ssa.Call
	// options are its controller.Options.
	options []ssa.Value
	// obstacle says why the call cannot be rewritten.
	obstacle string
}

func (a *adoption) findControllers() (controllers []*Controller) {
	// A function that is given to Build makes a controller that is sharded already.
	var inBuild []*ssa.Function
	for call := range program.Calls(a.Functions...) {
		if program.Called(call).Is(libraryPackage, "Build") {
			inBuild = append(inBuild, program.Sources[*ssa.Function](a.Program, call.Common().Args[1])...)
		}
	}
	for call := range program.Instructions[*ssa.Call](a.Functions...) {
		var read func(*Controller) (mgr ssa.Value, reconcilers []ssa.Value)
		switch name := program.Called(call); {
		case name.Is(libraryPackage, "Complete", "Build"):
			read = a.readAdopted
		case name.Is(builderPackage, "TypedBuilder.Complete", "TypedBuilder.Build"):
			read = a.readBuilt
		case name.Is(controllerPackage, "New", "NewTyped", "NewUnmanaged", "NewTypedUnmanaged"):
			read = a.readNew
		}
		if read == nil || slices.Contains(inBuild, call.Parent()) {
			continue
		}
		site, written := a.SiteOf(call)
		if !written || helpsTests(site.File) {
			continue
		}
		c := &Controller{File: a.relative(site.File.Path), Line: a.edits.File(site.File).Line(site.Lparen), call: call, site: site, built: []token.Pos{site.Lparen}}
		mgr, reconcilers := read(c)
		// A generic function has its calls once for itself, and once for each set of types.
		if i := slices.IndexFunc(controllers, func(other *Controller) bool { return other.site.CallExpr == site.CallExpr }); i >= 0 {
			c = controllers[i]
		} else {
			controllers = append(controllers, c)
		}
		if mgr != nil {
			c.managers = append(c.managers, a.managersOf(mgr)...)
			if a.isWrapped(mgr) {
				c.obstacle = "Its manager is wrapped in another type, and controller.Complete needs the one that NewManager returns. Pass it that one yourself."
			}
		}
		a.findRoots(c, reconcilers)
		c.Name = cmp.Or(c.Name, a.defaultName(c))
		c.worker.Name = c.Name
	}
	return controllers
}

// defaultName is controller-runtime's name for a controller that is given none, if that can be known.
func (a *adoption) defaultName(c *Controller) string {
	if kinds := a.kindsOf(c); len(kinds) == 1 && !kinds[0].In("k8s.io/apimachinery") {
		return strings.ToLower(kinds[0].Type)
	}
	for _, root := range c.worker.Roots {
		if name := program.NameOf(root.Object()).Type; name != "" {
			return name
		}
	}
	return c.call.Parent().Name()
}

// kindsOf returns the types that a controller's object may have.
func (a *adoption) kindsOf(c *Controller) (kinds []program.Name) {
	if c.object == nil {
		return nil
	}
	for _, source := range program.Sources[ssa.Value](a.Program, c.object) {
		if name := program.TypeName(source.Type()); name.Type != "" && !types.IsInterface(program.Deref(source.Type())) && !slices.Contains(kinds, name) {
			kinds = append(kinds, name)
		}
	}
	return kinds
}

func (a *adoption) readAdopted(c *Controller) (ssa.Value, []ssa.Value) {
	arguments := c.call.Call.Args
	builder := arguments[1]
	if method, ok := builder.(*ssa.MakeClosure); ok && len(method.Bindings) == 1 {
		builder = method.Bindings[0]
	}
	a.readBuilder(c, builder)
	for call := range program.Calls(program.Sources[*ssa.Function](a.Program, arguments[1])...) {
		if program.Called(call).Is(controllerPackage, "New", "NewUnmanaged") {
			c.Name = a.constantText(call.Common().Args[0])
		}
	}
	c.adopted, c.object, c.Placement = true, arguments[2], Sharded
	for _, option := range program.Sources[*ssa.Call](a.Program, arguments[4]) {
		if name := program.Called(option); name.Is(libraryPackage, "Follows") {
			c.Placement = Follows
		} else if name.Is(libraryPackage, "Unclaimed") && c.Placement != Follows {
			c.Placement = Unclaimed
		}
	}
	return arguments[0], arguments[3:4]
}

func (a *adoption) readBuilt(c *Controller) (ssa.Value, []ssa.Value) {
	mgr := a.readBuilder(c, c.call.Call.Args[0])
	if builder, ok := program.Deref(c.call.Call.Args[0].Type()).(*types.Named); ok && !program.TypeName(builder.TypeArgs().At(0)).Is(reconcilePackage, "Request") {
		c.obstacle = "Its requests are of a type of its own, and envshard shards only reconcile.Request."
	}
	if c.object == nil {
		a.readWatches(c)
	}
	return mgr, c.call.Call.Args[1:]
}

// readBuilder reads what a builder is told, and returns its manager.
func (a *adoption) readBuilder(c *Controller, builder ssa.Value) (mgr ssa.Value) {
	starts := slices.DeleteFunc(program.Sources[*ssa.Call](a.Program, builder), func(call *ssa.Call) bool {
		name := program.Called(call)
		return !name.Is(program.ControllerRuntime, "NewControllerManagedBy") && !name.Is(builderPackage, "ControllerManagedBy", "TypedControllerManagedBy")
	})
	if len(starts) == 0 {
		c.obstacle = "Its builder is made outside the module. Pass it to controller.Complete yourself."
		return nil
	}
	// The calls that count are those that lead to this one, and those of chains whose result is dropped.
	calls := program.Sources[*ssa.Call](a.Program, builder)
	for _, start := range starts {
		c.built = append(c.built, start.Pos())
		for _, use := range a.Uses(start) {
			if call, ok := use.(*ssa.Call); ok && len(*call.Referrers()) == 0 && types.Identical(call.Type(), builder.Type()) {
				calls = append(calls, program.Sources[*ssa.Call](a.Program, call)...)
			}
		}
	}
	calls = slices.DeleteFunc(calls, func(call *ssa.Call) bool { return program.Called(call).Package != builderPackage })
	// A helper that several builders pass through mixes them up. So go by the calls in this function, if it has any.
	method := func(name string) []*ssa.Call {
		all := slices.DeleteFunc(slices.Clone(calls), func(call *ssa.Call) bool { return program.Called(call).Func != name })
		here := slices.DeleteFunc(slices.Clone(all), func(call *ssa.Call) bool { return call.Parent() != c.call.Parent() })
		if len(here) > 0 || len(starts) > 1 {
			return here
		}
		return all
	}
	for _, call := range method("Named") {
		c.Name = a.constantText(call.Call.Args[1])
	}
	for _, call := range method("WithOptions") {
		c.options = append(c.options, call.Call.Args[1])
	}
	fors := method("For")
	for _, call := range fors {
		if c.object != nil && !types.Identical(unboxed(c.object).Type(), unboxed(call.Call.Args[1]).Type()) {
			c.obstacle = "Its builder may be for one kind or another. Pass it to controller.Complete yourself."
		}
		c.object, c.objectCall = call.Call.Args[1], call
		if slices.ContainsFunc(program.Sources[*ssa.Global](a.Program, call.Call.Args[2]), func(option *ssa.Global) bool { return option.Name() == "OnlyMetadata" }) {
			c.obstacle = "It watches only metadata. Pass it to controller.Complete yourself, with a PartialObjectMetadata of its kind."
		}
	}
	if len(fors) == 0 && slices.ContainsFunc(calls, func(call *ssa.Call) bool { return program.Called(call).Func == "For" }) {
		c.obstacle = "Its kind is set in a function that other builders pass through too. Pass it to controller.Complete yourself."
	}
	return starts[0].Call.Args[0]
}

func (a *adoption) readNew(c *Controller) (mgr ssa.Value, reconcilers []ssa.Value) {
	arguments := c.call.Call.Args
	c.Name, c.options = a.constantText(arguments[0]), arguments[len(arguments)-1:]
	switch program.Called(c.call).Func {
	case "NewUnmanaged", "NewTypedUnmanaged":
		c.obstacle = "The operator starts it itself. To shard it, make it inside controller.Build, and start it in every instance."
	case "NewTyped":
		c.obstacle = "It is made by NewTyped. If its requests are reconcile.Request, use controller.New."
		fallthrough
	default:
		mgr = arguments[1]
	}
	a.readWatches(c)
	return mgr, a.Assigned(c.options[0], "Reconciler")
}

// readWatches finds the kind of a controller that has no For: the one whose
// objects are enqueued under their own names, in the function that builds it.
func (a *adoption) readWatches(c *Controller) {
	for call := range program.Instructions[*ssa.Call](c.call.Parent()) {
		name := program.Called(call)
		if !name.Is(builderPackage, "TypedBuilder.Watches") && !name.Is(program.ControllerRuntime+"/pkg/source", "Kind", "TypedKind") {
			continue
		}
		// Both have the object and the handler in the same place, after a receiver or a cache.
		if !program.TypeName(unboxed(call.Call.Args[2]).Type()).Is(program.ControllerRuntime+"/pkg/handler", "TypedEnqueueRequestForObject") || !a.feeds(call, c) {
			continue
		}
		if c.object != nil && !types.Identical(unboxed(c.object).Type(), unboxed(call.Call.Args[1]).Type()) {
			c.object, c.objectCall = nil, nil
			return
		}
		c.object, c.objectCall = call.Call.Args[1], call
	}
}

// feeds reports whether a call of Watches, or one that makes a source, is for this controller and not for another.
func (a *adoption) feeds(watch *ssa.Call, c *Controller) bool {
	var own ssa.Value = c.call
	if program.Called(c.call).Package == builderPackage {
		own = c.call.Call.Args[0]
	}
	return slices.ContainsFunc(a.Uses(watch), func(use ssa.Instruction) bool {
		call, ok := use.(*ssa.Call)
		return ok && a.Opaque(call) && a.SameValue(program.Arguments(call)[0], own)
	})
}

// unboxed returns the value that an interface was just made from, or else v.
func unboxed(v ssa.Value) ssa.Value {
	if boxed, ok := v.(*ssa.MakeInterface); ok {
		return boxed.X
	}
	return v
}

// constantText returns the one constant that a string can be, or "".
func (a *adoption) constantText(v ssa.Value) string {
	if constants := program.Sources[*ssa.Const](a.Program, v); len(constants) == 1 && constants[0].Value != nil && constants[0].Value.Kind() == constant.String {
		return constant.StringVal(constants[0].Value)
	}
	return ""
}
