package controller_test

import (
	"context"
	"flag"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
)

// These stand for the operator's own.
var (
	shards     controller.Options
	mgr        manager.Manager
	reconciler reconcile.Reconciler
)

func ExampleOptions_BindFlags() {
	shards := controller.Options{Operator: "guestbook", LeaseNamespace: "guestbook-system"}
	flags := flag.NewFlagSet("guestbook", flag.ExitOnError)
	shards.BindFlags(flags)
	_ = flags.Parse([]string{"--environment=laptop", "--lease-duration=30s", "--cache=partitioned"})

	fmt.Println(shards.Environment, shards.LeaseDuration, shards.Cache)
	// Output: laptop 30s partitioned
}

func ExampleOptions_NewManager() {
	shards := controller.Options{Operator: "guestbook", LeaseNamespace: "guestbook-system", Environment: "prod"}
	// The operator's old election Lease keeps its older versions out.
	mgr, err := shards.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{LeaderElection: true, LeaderElectionID: "guestbook.example.com"})
	if err != nil {
		log.Fatal(err)
	}
	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		log.Print("This runs in one instance of prod, and never on a laptop.")
		<-ctx.Done()
		return nil
	}))
	if err != nil {
		log.Fatal(err)
	}
}

// The builder and the reconciler are what they were without envshard.
func ExampleComplete() {
	b := ctrl.NewControllerManagedBy(mgr).
		For(&appsv1.Deployment{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.Service{})
	if err := controller.Complete(mgr, b, &appsv1.Deployment{}, reconciler); err != nil {
		log.Fatal(err)
	}
}

// An operator that watches only the objects with a label can insist on that label.
func ExampleRestoreLabels() {
	managed := labels.SelectorFromSet(labels.Set{"example.com/managed": "true"})
	mgr, err := shards.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Cache: cache.Options{DefaultLabelSelector: managed}})
	if err != nil {
		log.Fatal(err)
	}
	b := ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{})
	if err := controller.Complete(mgr, b, &appsv1.Deployment{}, reconciler, controller.RestoreLabels()); err != nil {
		log.Fatal(err)
	}
}

// With a partitioned cache, an instance then holds only its share of the Secrets
// that the reconciler makes.
func ExampleChildren() {
	b := ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).Owns(&corev1.Secret{})
	err := controller.Complete(mgr, b, &appsv1.Deployment{}, reconciler, controller.Children(&corev1.Secret{}))
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleCacheMode() {
	shards := controller.Options{Cache: controller.PartitionedCache}
	fmt.Println(shards.Cache, controller.Options{}.Cache)
	// Output: partitioned full
}

func ExampleInheritable() {
	var object corev1.ConfigMap
	object.Labels = map[string]string{"team": "blue", "guestbook.envshard.dev/holder": "laptop"}
	object.Annotations = map[string]string{"guestbook.envshard.dev/environment": "laptop"}

	var template corev1.PodTemplateSpec
	template.Labels = controller.Inheritable(object.Labels)
	template.Annotations = controller.Inheritable(object.Annotations)

	fmt.Println(template.Labels, template.Annotations)
	// Output: map[team:blue] map[]
}
