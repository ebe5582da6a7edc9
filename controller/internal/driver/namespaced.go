package driver

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxUnserved bounds what is kept for one object, since namespaces come and go while it stays.
const maxUnserved = 1000

// namespacedRequests has the requests for cluster-scoped objects that came with a namespace, and
// have not been served here: see [kinds.Kind.KeyFor]. An object's machine knows only its key, so
// these are repeated whenever it enqueues that key. The driver's lock guards it.
type namespacedRequests map[types.NamespacedName]sets.Set[namespacedRequest]

type namespacedRequest struct {
	controller int
	queued     types.NamespacedName
}

// setUnserved notes whether a request still waits. It does nothing for one that is its object's key.
func (d *Driver) setUnserved(key types.NamespacedName, r namespacedRequest, waits bool) {
	if r.queued == key {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch requests := d.unserved[key]; {
	case !waits:
		requests.Delete(r)
	case requests == nil:
		d.unserved[key] = sets.New(r)
	case !requests.Has(r):
		if requests.Len() == maxUnserved {
			requests.PopAny()
		}
		requests.Insert(r)
	}
}
