package dryrun

import (
	"fmt"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// scaleParent gives the object behind a Scale its replicas, so that later reads see them. It
// reports whether it could: the user may not read it, or a custom kind may keep them elsewhere.
func (w writer) scaleParent(before, after object) bool {
	replicas := func(o object) (n int64, found bool) {
		n, found, _ = unstructured.NestedInt64(o.Object, "spec", "replicas")
		return n, found
	}
	k := w.key()
	k.scale = false
	c, written := w.ledger.change(k)
	if !written {
		c.Before, _ = w.upstream.get(w.request, path.Dir(w.objectPath()), "")
		c.After = c.Before
	}
	if before == nil || after == nil || c.After == nil || !c.isLive() {
		return false
	}
	old, _ := replicas(before) // A Scale leaves out a zero.
	if had, found := replicas(c.Before); !found || had != old {
		return false
	}
	was := c.After
	scaled, _ := replicas(after)
	c.After = patched(was, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, scaled))
	c.After.SetGeneration(nextGeneration(was, c.After))
	w.ledger.commit(k, w.reconcile, was, c)
	return true
}
