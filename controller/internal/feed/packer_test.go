package feed

import (
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"maps"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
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
	p := &packer{sharer: &sharer{seed: maphash.MakeSeed()}}
	pods := []*corev1.Pod{{}, podOf(noise(200_000), 0)}
	for i := range 2 * maxRecent {
		pods = append(pods, podOf(noise(1000), i))
	}
	var all []*packed
	for _, pod := range pods {
		result, err := p.pack(pod.DeepCopy())
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, result)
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
	p := &packer{sharer: &sharer{seed: maphash.MakeSeed()}}
	workloads := []string{noise(3000), noise(3000), noise(3000)}
	for i := range 100 {
		if result, err := p.pack(podOf(workloads[i%3], i)); err != nil || len(result.content) > 300 {
			t.Fatalf("Pod %d takes %d bytes (%v)", i, len(result.content), err)
		}
	}
}

func TestOnlyWhatIsEncodedExactlyIsPacked(t *testing.T) {
	type wrapped struct {
		corev1.Pod
		More string
	}
	for _, item := range []any{&wrapped{}, &corev1.Secret{}, &metav1.PartialObjectMetadata{}, &corev1.Pod{TypeMeta: metav1.TypeMeta{Kind: "Pod"}}} {
		if _, ok := packable(item); ok {
			t.Errorf("it would pack %#v", item)
		}
	}
	if _, ok := packable(&corev1.Pod{}); !ok {
		t.Error("it would not pack a Pod")
	}
}
