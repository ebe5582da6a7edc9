package feed

import (
	"crypto/rand"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// podOf returns a Pod that is like the others of its workload, and has little in common with the rest.
func podOf(workload string, number int) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: workload[:1], Name: fmt.Sprint("pod-", number), ResourceVersion: fmt.Sprint(number), Labels: map[string]string{"app": workload[:8]}},
		Spec:       corev1.PodSpec{NodeName: rand.Text(), Containers: []corev1.Container{{Name: "main", Args: []string{workload}}}},
	}
}

func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestPackingKeepsEveryValue(t *testing.T) {
	p := newPacker(schema.GroupKind{}, &corev1.Pod{})
	pods := []*corev1.Pod{{}, podOf(noise(200_000), 0)}
	for i := range 2 * maxRecent {
		pods = append(pods, podOf(noise(1000), i))
	}
	var all []*packed
	for _, pod := range pods {
		all = append(all, p.pack(pod.DeepCopy(), false))
	}
	for i, got := range all {
		want := pods[i]
		tombstone, _ := Unpacked(toolscache.DeletedFinalStateUnknown{Obj: got}).(toolscache.DeletedFinalStateUnknown)
		if !reflect.DeepEqual(got.DeepCopyObject(), want) || !reflect.DeepEqual(tombstone.Obj, want) {
			t.Errorf("Pod %d has changed", i)
		}
		if got.DeepCopyObject() == tombstone.Obj {
			t.Errorf("a copy of Pod %d is the one that handlers share", i)
		}
		if got.GetName() != want.Name || got.GetNamespace() != want.Namespace || got.GetResourceVersion() != want.ResourceVersion || !maps.Equal(got.GetLabels(), want.Labels) {
			t.Errorf("Pod %d would not be found by its metadata", i)
		}
	}
	if len(p.samples) != maxSamples {
		t.Errorf("the dictionary has %d samples", len(p.samples))
	}
}

func TestPodsOfSeveralWorkloadsAllPackSmall(t *testing.T) {
	p := newPacker(schema.GroupKind{}, &corev1.Pod{})
	workloads := []string{noise(3000), noise(3000), noise(3000)}
	for i := range 100 {
		if size := len(p.pack(podOf(workloads[i%3], i), false).content); size > 300 {
			t.Fatalf("Pod %d takes %d bytes", i, size)
		}
	}
}

func TestOnlyWhatIsEncodedExactlyIsPacked(t *testing.T) {
	type wrapped struct {
		corev1.Pod
		More string
	}
	emptied := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}}
	for object, want := range map[client.Object]bool{&corev1.Pod{}: true, emptied: false, &wrapped{}: false, &corev1.Secret{}: false, &metav1.PartialObjectMetadata{}: false} {
		f := &Feeds{readsProtobuf: true}
		f.Pack(schema.GroupKind{}, object)
		if got := f.pack(object, true) != nil; got != want {
			t.Errorf("packed: %t, for %#v", got, object)
		}
	}
}

// BenchmarkPacking compares the work on a packed Pod with the deep copy that each read of a plain one makes.
func BenchmarkPacking(b *testing.B) {
	pod := podOf(noise(100), 1)
	pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers...)
	for i := range 20 {
		c := &pod.Spec.Containers[i%2]
		c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: rand.Text()})
	}
	p := newPacker(schema.GroupKind{}, pod)
	stored := p.pack(pod, false)
	run := func(name string, do func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				do()
			}
		})
	}
	run("copy", func() { pod.DeepCopyObject() })
	run("unpack", func() { stored.DeepCopyObject() })
	run("pack", func() { p.pack(pod, false) })
}
