package shadow

import (
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/shadowapi"
)

// dryRuns has the objects that the shadow's writes would have changed, as far as the
// command has told it. No watch shows a dry run, so the cache's reader looks here too.
type dryRuns struct {
	// sent counts the writes of the manager's clients that have been answered.
	sent atomic.Int64

	mu sync.Mutex
	// heard is the number of those writes whose changes are here.
	heard int64
	// count is the number of changes so far, and last has it as of each job's latest.
	count int
	last  map[string]int
	kinds map[schema.GroupVersionKind]*changes
}

// A version is an object as a dry run has left it. It is never changed.
type version struct {
	unstructured.Unstructured
	// converted has it as each Go type that was asked for.
	converted sync.Map
}

// as returns the object as a type, which is a pointer to a struct. The result is shared.
func (v *version) as(pointer reflect.Type) (client.Object, error) {
	if known, ok := v.converted.Load(pointer); ok {
		return known.(client.Object), nil
	}
	object, ok := reflect.New(pointer.Elem()).Interface().(client.Object)
	if !ok {
		return nil, fmt.Errorf("%s is not an object", pointer)
	}
	if u, ok := object.(runtime.Unstructured); ok {
		u.SetUnstructuredContent(v.Object)
	} else if err := runtime.DefaultUnstructuredConverter.FromUnstructured(v.Object, object); err != nil {
		return nil, err
	}
	v.converted.Store(pointer, object)
	return object, nil
}

// add takes the changes after the first known ones, which cover so many writes.
// Replies may overlap, since each worker asks for itself.
func (d *dryRuns) add(known int, news []shadowapi.Written, writes int64, hideMarks func(metav1.Object)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.kinds == nil {
		d.kinds, d.last = map[schema.GroupVersionKind]*changes{}, map[string]int{}
	}
	for _, w := range news[min(d.count-known, len(news)):] {
		var v *version
		if len(w.Content) > 0 {
			v = &version{}
			if err := v.UnmarshalJSON(w.Content); err != nil {
				return fmt.Errorf("cannot read the result of a dry run: %w", err)
			}
			hideMarks(v)
		}
		kind := schema.GroupVersionKind{Group: w.Object.Group, Version: w.Version, Kind: w.Object.Kind}
		if d.kinds[kind] == nil {
			d.kinds[kind] = &changes{versions: map[client.ObjectKey]*version{}, namespaces: sets.Set[string]{}, lookups: map[property]*lookup{}}
		}
		d.kinds[kind].set(client.ObjectKey{Namespace: w.Object.Namespace, Name: w.Object.Name}, v)
		d.count++
		d.last[w.By] = d.count
	}
	d.heard = max(d.heard, writes)
	return nil
}

func (d *dryRuns) known() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.count
}

func (d *dryRuns) lastBy(id string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.last[id]
}

func (d *dryRuns) behind() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard < d.sent.Load()
}

// get ignores the key's namespace for a cluster-scoped object, as the cache does.
func (d *dryRuns) get(kind schema.GroupVersionKind, key client.ObjectKey) (v *version, changed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.kinds[kind]
	if c == nil {
		return nil, false
	}
	if v, changed = c.versions[key]; !changed {
		v, changed = c.versions[client.ObjectKey{Name: key.Name}]
	}
	return v, changed
}

// Transport tells the proxy which job makes a request, and counts the writes.
func (s *Shadow) Transport(next http.RoundTripper) http.RoundTripper {
	return transport{next, &s.dryRuns}
}

type transport struct {
	next    http.RoundTripper
	dryRuns *dryRuns
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		defer t.dryRuns.sent.Add(1)
	}
	if j := jobFrom(request.Context()); j != nil {
		request = request.Clone(request.Context())
		request.Header.Set(shadowapi.ReconcileHeader, j.result.ID)
	}
	return t.next.RoundTrip(request)
}
