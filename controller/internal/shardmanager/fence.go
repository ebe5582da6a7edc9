package shardmanager

import (
	"net/http"
	"strings"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/wire"
)

// permitFor returns the permit for a write whose context has none, such as context.TODO. It returns nil for a write
// that needs no valid Lease. These are the writes that a process makes under leader election while it does not lead.
func (m *Manager) permitFor(request *http.Request) *fence.WritePermit {
	if !m.started.Load() || request.Context().Value(http.ServerContextKey) != nil {
		return nil // A webhook's handler, or any other, makes this write for its caller.
	}
	target, _ := wire.ParsePath(request.URL.Path)
	switch group, _, _ := strings.Cut(target.APIVersion, "/"); {
	case group == "coordination.k8s.io", target.Resource == "events":
		return nil
	case group == "authentication.k8s.io", group == "authorization.k8s.io":
		return nil // These only ask.
	default:
		return m.member.Fence().InstancePermit()
	}
}
