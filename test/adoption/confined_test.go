package adoption

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

// confine gives the operator a Role in each of some namespaces, and nothing else.
func (o *operator) confine(namespaces ...string) {
	o.t.Helper()
	o.config = cluster.As(o.t, o.name)
	c, err := client.New(o.config, client.Options{})
	harness.Must(o.t, err)
	for _, namespace := range namespaces {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: "operator"}
		cluster.Create(o.t,
			&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{"configmaps", "events", "leases"}, Verbs: []string{"*"}},
			}},
			&rbacv1.RoleBinding{
				ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
				Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: o.name}},
			})
		harness.Eventually(o.t, "the Role to take effect", func() error {
			return c.List(o.t.Context(), &corev1.ConfigMapList{}, client.InNamespace(namespace))
		})
	}
}

func TestACacheLimitedToSomeNamespaces(t *testing.T) {
	// Whoever may not list namespaces cannot know their routes.
	for name, owner := range map[string]string{"ClusterRole": "laptop", "Roles": "prod"} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			routed, outside := cluster.Namespace(t), cluster.Namespace(t)
			harness.Must(t, annotate(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: routed}}, o.keys.Route, "laptop"))
			if name == "Roles" {
				o.confine(o.name, routed)
			}
			o.setup, o.manager.Cache.DefaultNamespaces[routed] = setupIdle, cache.Config{}
			o.start("prod")
			o.start("laptop")
			unseen := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: outside, Name: "a"}}
			second := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: routed, Name: "a"}}
			cluster.Create(t, unseen, second)
			first := o.create("a", nil)

			o.Await(second, owner)
			o.Await(first, "prod")
			o.Route(first, "laptop")
			o.Await(first, "laptop")
			if live := refresh(t, unseen); live.ResourceVersion != unseen.ResourceVersion {
				t.Errorf("an object outside the cache got %v", live.Annotations)
			}
		})
	}
}

func TestAnOperatorOfTheWholeClusterMustListNamespaces(t *testing.T) {
	o := newOperator(t)
	o.confine(o.name)
	o.setup, o.manager.Cache = setupIdle, cache.Options{}
	err := o.run("prod", o.manager).wait()
	expectError(t, err, "cannot list namespaces")
	expectError(t, err, `Run "envshard rbac"`)
}

func annotate(t *testing.T, object client.Object, key, value string) error {
	before := object.DeepCopyObject().(client.Object)
	object.SetAnnotations(map[string]string{key: value})
	return cluster.Client.Patch(t.Context(), object, client.MergeFrom(before))
}
