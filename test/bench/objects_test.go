package bench

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/internal/harness"
)

// A stock is a namespace of objects. The baseline has its own, so that it does
// not pay for envshard's claims.
type stock struct {
	count   int
	claimed bool
	// pods makes Pods in place of ConfigMaps. Both engines share them.
	pods bool
	// podsPerRoot, unless it is zero, also makes a ConfigMap that owns each so many Pods.
	podsPerRoot int
	// usual makes those Pods as large as an application's.
	usual bool
	// adopted is for the row in which envshard begins to claim them.
	adopted bool
}

func (b *bench) namespace(t *testing.T, s stock) string {
	if namespace, made := b.namespaces[s]; made {
		return namespace
	}
	fmt.Fprintf(t.Output(), "creating %d objects\n", s.count)
	namespace := b.cluster.Namespace(t)
	if s.pods {
		b.cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}})
	}
	var creators errgroup.Group
	creators.SetLimit(16)
	var root *corev1.ConfigMap
	for number := range s.count {
		if s.podsPerRoot > 0 && number%s.podsPerRoot == 0 {
			root = withPayload(object(namespace, number))
			harness.Must(t, b.cluster.Client.Create(t.Context(), root))
		}
		object := object(namespace, number)
		if root != nil {
			object.OwnerReferences = append(object.OwnerReferences, *metav1.NewControllerRef(root, corev1.SchemeGroupVersion.WithKind("ConfigMap")))
		}
		creators.Go(func() error {
			if s.pods {
				// The smaller a Pod is, the more the library's share of the memory shows.
				spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "example.com/main"}}, AutomountServiceAccountToken: new(false)}
				if s.usual {
					spec = usualPod()
				}
				return b.cluster.Client.Create(t.Context(), &corev1.Pod{ObjectMeta: object.ObjectMeta, Spec: spec})
			}
			return b.cluster.Client.Create(t.Context(), withPayload(object))
		})
	}
	harness.Must(t, creators.Wait())
	b.namespaces[s] = namespace
	if s.claimed {
		// The rows measure an operator that has run before.
		b.fleet(t, s.count, replica.Config{Engine: replica.Envshard}).grow(1).stop()
	}
	return namespace
}

// usualPod has two containers, each with ten variables, a port, resources, a probe and the service account's token.
func usualPod() (spec corev1.PodSpec) {
	for _, name := range []string{"main", "sidecar"} {
		amounts := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
		c := corev1.Container{
			Name: name, Image: "example.com/" + name, Ports: []corev1.ContainerPort{{ContainerPort: 8080}},
			Resources:      corev1.ResourceRequirements{Requests: amounts, Limits: amounts},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(8080)}}},
		}
		for i := range 10 {
			c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: rand.Text()})
		}
		spec.Containers = append(spec.Containers, c)
	}
	return spec
}

func withPayload(m *corev1.ConfigMap) *corev1.ConfigMap {
	m.Data = map[string]string{"payload": strings.Repeat(rand.Text(), 160)[:4096]}
	return m
}

func object(namespace string, number int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: strconv.Itoa(number)}}
}
