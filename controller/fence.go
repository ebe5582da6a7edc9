package controller

import (
	"net/http"
	"strings"

	"envshard.dev/envshard/internal/wire"
	"envshard.dev/envshard/sharding"
)

// passFor returns the pass of a write whose context has none, as context.TODO has not. It returns
// nil for what goes on without the Lease, as it does in a process that is not the elected leader.
func (m *shardedManager) passFor(request *http.Request) *sharding.Pass {
	if !m.hasMember.Load() || request.Context().Value(http.ServerContextKey) != nil {
		return nil // A webhook's handler, or any other, makes this write for its caller.
	}
	target, _ := wire.ParsePath(request.URL.Path)
	switch group, _, _ := strings.Cut(target.APIVersion, "/"); {
	case group == "coordination.k8s.io", target.Resource == "events":
		return nil
	case group == "authentication.k8s.io", group == "authorization.k8s.io":
		return nil // These only ask.
	default:
		return m.instance.Member.InstancePass()
	}
}
