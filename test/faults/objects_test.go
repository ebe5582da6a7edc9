package faults

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/subject"
)

// A behaviour is an object's data, which tells the operator how to act on it.
type behaviour map[string]string

// idle objects are reconciled only when something asks for it, so a lost
// wake-up shows.
func idle() behaviour { return behaviour{} }

// busy objects are being reconciled nearly all the time, so two owners would overlap.
func busy() behaviour { return behaviour{subject.Work: "500ms", subject.Every: "50ms"} }

// stubborn makes runs ignore their context.
func (b behaviour) stubborn() behaviour {
	b[subject.Stubborn] = "true"
	return b
}

// create makes objects with a route, and returns their names.
func (f *fleet) create(count int, route string, b behaviour) (names []string) {
	for range count {
		object := f.object(f.newName())
		object.Data = maps.Clone(b)
		object.Data[subject.Want], object.Data[subject.Breakpoint] = "1", f.breakpointPath()
		if route != "" {
			object.Annotations = map[string]string{subject.Route: route}
		}
		f.cluster.Create(f.t, object)
		names, f.wants[object.Name] = append(names, object.Name), 1
	}
	return names
}

// newName prefers a partition that has no object. With two busy ones a partition may
// never be quiet, and a move would wait for it longer than a test does.
func (f *fleet) newName() string {
	for {
		f.created++
		name := fmt.Sprint("object-", f.created)
		shares := func(other string) bool {
			return format.PartitionOf(f.namespace, other, false) == format.PartitionOf(f.namespace, name, false)
		}
		if len(f.wants) >= 128 || !slices.ContainsFunc(f.names(), shares) {
			return name
		}
	}
}

// populate makes enough objects of both sorts that each of three processes has some.
func (f *fleet) populate(route string) []string {
	return append(f.create(8, route, busy()), f.create(12, route, idle())...)
}

func (f *fleet) object(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}}
}

func (f *fleet) names() []string { return slices.Sorted(maps.Keys(f.wants)) }

func (f *fleet) list() []corev1.ConfigMap {
	var list corev1.ConfigMapList
	harness.Must(f.t, f.cluster.Client.List(f.t.Context(), &list, client.InNamespace(f.namespace)))
	return list.Items
}

func (f *fleet) patch(object client.Object, format string, args ...any) {
	f.t.Helper()
	harness.Must(f.t, f.cluster.Client.Patch(f.t.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

// change gives each object something for its owner to write.
func (f *fleet) change(names ...string) {
	for _, name := range names {
		f.wants[name]++
		f.patch(f.object(name), `{"data":{%q:%q}}`, subject.Want, strconv.Itoa(f.wants[name]))
	}
}

func (f *fleet) annotate(object client.Object, key, value string) {
	f.t.Helper()
	quoted, _ := json.Marshal(value)
	f.patch(object, `{"metadata":{"annotations":{%q:%s}}}`, key, quoted)
}

func (f *fleet) route(route string, names ...string) {
	for _, name := range names {
		f.annotate(f.object(name), subject.Route, route)
	}
}

func (f *fleet) delete(names ...string) {
	for _, name := range names {
		harness.Must(f.t, f.cluster.Client.Delete(f.t.Context(), f.object(name)))
		delete(f.wants, name)
		f.deleted = append(f.deleted, name)
	}
}

// objects returns those that the replica was the last to work on.
func (r *replica) objects() []string {
	h := r.fleet.history()
	return slices.DeleteFunc(r.fleet.names(), func(name string) bool {
		run := h.Latest(name)
		return run == nil || run.Process != r.name
	})
}

func (f *fleet) breakpointPath() string { return filepath.Join(f.t.ArtifactDir(), "breakpoint") }

// stopMidReconcile changes objects that the replica has, and returns once it is
// reconciling each and about to write. Those runs go on after proceed.
func (r *replica) stopMidReconcile(names ...string) (runs []string, proceed func()) {
	f := r.fleet
	f.t.Helper()
	if len(names) == 0 {
		f.t.Fatalf("%s has none of the objects", r.name)
	}
	path := f.breakpointPath() + "." + r.name
	harness.Must(f.t, os.WriteFile(path, nil, 0o600))
	f.change(names...)
	for _, name := range names {
		f.await(r.name+" to reconcile "+name, func() error {
			run := f.history().Latest(name)
			if run.Process != r.name || run.Saw.Want != f.wants[name] {
				return fmt.Errorf("the latest is %s", run)
			}
			runs = append(runs, run.ID)
			return nil
		})
	}
	return runs, func() { harness.Must(f.t, os.Remove(path)) }
}
