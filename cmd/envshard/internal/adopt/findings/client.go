package findings

import (
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// An ownClient is a client of the operator's own cluster that is not made from the manager's config.
type ownClient struct {
	made *ssa.Call
	// uses are the calls that it, or a client that it returns, gets to.
	uses []ssa.CallInstruction
}

// IsConfig reports whether a value is a *rest.Config.
func IsConfig(v ssa.Value) bool {
	return program.TypeName(v.Type()).Is("k8s.io/client-go/rest", "Config")
}

// LoadsConfig reports whether a call finds the cluster that the process runs in, or
// that its kubeconfig names. A config that is made in another way is taken for another cluster's.
func LoadsConfig(call ssa.CallInstruction) bool {
	name := program.Called(call)
	return name.Is(program.ControllerRuntime, "GetConfig", "GetConfigOrDie") ||
		name.Is(program.ControllerRuntime+"/pkg/client/config", "GetConfig", "GetConfigOrDie", "GetConfigWithContext") ||
		name.Is("k8s.io/client-go/rest", "InClusterConfig") ||
		name.Is("k8s.io/client-go/tools/clientcmd", "BuildConfigFromFlags", "NewNonInteractiveDeferredLoadingClientConfig")
}

func findOwnClients(p *program.Program, managerConfigs []ssa.Value) (clients []ownClient) {
	var isLocal func(config ssa.Value) bool
	isLocal = func(config ssa.Value) bool {
		return slices.ContainsFunc(managerConfigs, func(given ssa.Value) bool { return p.SameValue(given, config) }) ||
			slices.ContainsFunc(program.Sources[*ssa.Call](p, config), func(call *ssa.Call) bool {
				return LoadsConfig(call) || IsConfig(config) && program.Called(call).Func == "ClientConfig" && call.Call.IsInvoke() && isLocal(call.Call.Value)
			})
	}
	for call := range program.Instructions[*ssa.Call](p.Functions...) {
		name := program.Called(call)
		if !p.Opaque(call) || !strings.HasPrefix(name.Func, "New") && name.Func != "RESTClientFor" || makesNoObjectClient(name) {
			continue
		}
		if i := slices.IndexFunc(call.Call.Args, IsConfig); i >= 0 && isLocal(call.Call.Args[i]) {
			clients = append(clients, ownClient{call, clientUses(p, call, map[ssa.Value]bool{})})
		}
	}
	return clients
}

func makesNoObjectClient(name program.Name) bool {
	return name.Func == "NewManager" || name.Is(program.ControllerRuntime+"/pkg/manager", "New") ||
		name.In("k8s.io/client-go/discovery", program.ControllerRuntime+"/pkg/client/apiutil")
}

// clientUses follows a client through calls such as CoreV1 and Pods, which take no context and return a narrower one.
func clientUses(p *program.Program, client ssa.Value, seen map[ssa.Value]bool) (uses []ssa.CallInstruction) {
	seen[client] = true
	for _, use := range p.Uses(client) {
		call, ok := use.(ssa.CallInstruction)
		if !ok || !p.Opaque(call) || program.Called(call).Func == "Discovery" {
			continue
		}
		uses = append(uses, call)
		narrows := call.Value() != nil && call.Common().Signature().Results().Len() == 1 &&
			!slices.ContainsFunc(call.Common().Args, func(v ssa.Value) bool { return program.IsContext(v.Type()) })
		if narrows && !seen[call.Value()] && isReference(call.Value().Type()) && program.TypeName(call.Value().Type()).Type != "" {
			uses = append(uses, clientUses(p, call.Value(), seen)...)
		}
	}
	return uses
}

// findUsesOf reports those of some clients that the worker uses.
func (s *scan) findUsesOf(clients []ownClient) {
	for _, client := range clients {
		if i := slices.IndexFunc(client.uses, func(use ssa.CallInstruction) bool { return s.reach.Has(use.Parent()) }); i >= 0 {
			s.report(OwnClient, client.uses[i].Parent(), client.made.Pos(), "uses a client that is not made from the manager's config").Call = client.made
		}
	}
}
