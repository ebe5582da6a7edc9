package spec

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// copiedFrom has the kinds onto which Kubernetes copies another kind's labels or annotations. If both
// were claimed, it would keep overwriting the claim of the first, and a copied route would never be cleared.
var copiedFrom = map[schema.GroupKind][]schema.GroupKind{
	{Group: "apps", Kind: "ReplicaSet"}:                {{Group: "apps", Kind: "Deployment"}},
	{Group: "apps", Kind: "ControllerRevision"}:        {{Group: "apps", Kind: "StatefulSet"}, {Group: "apps", Kind: "DaemonSet"}},
	{Group: "discovery.k8s.io", Kind: "EndpointSlice"}: {{Kind: "Service"}},
	{Kind: "Endpoints"}:                                {{Kind: "Service"}},
}

// GetsCopies reports whether a kind's placement depends on the operator's other controllers.
func GetsCopies(kind schema.GroupKind) bool { return copiedFrom[kind] != nil }

// FollowOriginal makes a kind that gets copies follow the kind that they come from, if that is claimed.
// It returns that kind, or the zero one. claimed returns an object of a kind that is claimed, or nil.
func FollowOriginal(o *Options, kind schema.GroupKind, claimed func(schema.GroupKind) client.Object) schema.GroupKind {
	for _, original := range copiedFrom[kind] {
		root := claimed(original)
		if root == nil || o.Unclaimed {
			continue
		}
		if o.Unclaimed, o.Root = true, root; kind.Kind == "Endpoints" {
			o.Find = func(endpoints client.Object) (client.ObjectKey, bool) {
				return client.ObjectKeyFromObject(endpoints), true
			}
		}
		return original
	}
	return schema.GroupKind{}
}
