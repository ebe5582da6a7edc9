package adoption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/test/internal/harness"
)

// Here Secrets follow ConfigMaps, and ServiceAccounts follow Secrets.

// notingKind notes which instance reconciles each object of a kind, and which finds it gone.
func (o *operator) notingKind(mgr manager.Manager, id string, kind client.Object, options ...controller.KindOption) error {
	return controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(kind), kind, reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
		err := mgr.GetClient().Get(ctx, r.NamespacedName, kind.DeepCopyObject().(client.Object))
		if apierrors.IsNotFound(err) {
			o.note("gone/"+r.Name, id)
		} else if err == nil {
			o.note(r.Name, id)
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}), options...)
}

func (o *operator) setupFamily(mgr manager.Manager, id string) error {
	// A follower may come before its root.
	return errors.Join(
		o.notingKind(mgr, id, &corev1.ServiceAccount{}, controller.Follows(&corev1.Secret{}, func(account client.Object) (client.ObjectKey, bool) {
			name, ok := account.GetLabels()["secret"]
			return client.ObjectKey{Name: name}, ok
		})),
		o.notingKind(mgr, id, &corev1.Secret{}, controller.Follows(&corev1.ConfigMap{}, nil)),
		o.notingKind(mgr, id, &corev1.ConfigMap{}))
}

// child makes a Secret, which a parent controls unless that is nil.
func (o *operator) child(name string, parent *corev1.ConfigMap) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: name}}
	if parent != nil {
		harness.Must(o.t, controllerutil.SetControllerReference(parent, secret, cluster.Scheme))
	}
	cluster.Create(o.t, secret)
	return secret
}

// last returns the instance that last noted a subject.
func (o *operator) last(subject string) string {
	notes := o.noted(subject)
	return append([]string{""}, notes...)[len(notes)]
}

// awaitTogether waits until one instance, whose id has a prefix, was the last to reconcile all the subjects.
func (o *operator) awaitTogether(prefix string, subjects ...string) {
	o.t.Helper()
	harness.Eventually(o.t, fmt.Sprint(subjects, " to be with one instance of ", prefix), func() error {
		var by []string
		for _, subject := range subjects {
			by = append(by, o.last(subject))
		}
		return harness.Expect(len(slices.Compact(slices.Clone(by))) == 1 && strings.HasPrefix(by[0], prefix), "they are with %q", by)
	})
}

func (o *operator) envshard(args ...string) harness.Result {
	return harness.Run(o.t, cluster.Command(o.t, cluster.Config(), cluster.Build(o.t, harness.Envshard),
		append(args, "-n="+o.name, "--operator="+o.name, "--lease-namespace="+o.name)...))
}

func expectSays(t *testing.T, result harness.Result, want ...string) {
	t.Helper()
	said := strings.Join(strings.Fields(result.Stdout+result.Stderr), " ")
	for _, text := range want {
		if !strings.Contains(said, text) {
			t.Errorf("it does not say %q:\n%s%s", text, result.Stdout, result.Stderr)
		}
	}
}

func TestFollowersGoWhereTheirRootGoes(t *testing.T) {
	o := newOperator(t)
	o.setup = o.setupFamily
	o.start("prod-1")
	stopSecond := o.start("prod-2")
	o.start("laptop")
	var parents []*corev1.ConfigMap
	family := func(i int) []string {
		return []string{fmt.Sprint("parent-", i), fmt.Sprint("child-", i), fmt.Sprint("grandchild-", i)}
	}
	for i := range 12 {
		names := family(i)
		parents = append(parents, o.create(names[0], nil))
		o.child(names[1], parents[i])
		cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: names[2], Labels: map[string]string{"secret": names[1]}}})
	}
	for i := range parents {
		o.awaitTogether("prod", family(i)...)
		// Not even for a moment, while another instance's cache still lacked the root.
		for _, name := range family(i) {
			harness.Must(t, o.has(name, o.last(name))())
		}
	}

	o.Route(parents[0], "laptop")
	o.awaitTogether("laptop", family(0)...)
	o.start("prod-3")
	stopSecond()
	for i := range parents[1:] {
		harness.Eventually(t, "the parent to move", func() error { return harness.Expect(o.last(family(i + 1)[0]) != "prod-2", "it has not") })
		o.awaitTogether("prod", family(i+1)...)
	}

	// A deletion goes to the instance that had the object.
	harness.Must(t, cluster.Client.Delete(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "grandchild-0"}}))
	o.awaitNotes("gone/grandchild-0", "laptop")
	o.Route(parents[0], "prod")
	o.awaitTogether("prod", family(0)[:2]...)
	for _, resource := range []string{"secrets", "serviceaccounts"} {
		cluster.ExpectWrites(t, sandbox.Filter{User: o.name, Resource: resource}, 0)
	}
}

func TestAFollowerWithoutARootIsProductions(t *testing.T) {
	o := newOperator(t)
	o.setup = o.setupFamily
	stopFirst := o.start("prod-1")
	o.start("prod-2")
	o.start("laptop")
	parent := o.create("parent", nil)
	o.Route(parent, "laptop")
	o.Await(parent, "laptop")
	disowned, orphan := o.child("disowned", parent), o.child("orphan", parent)
	o.awaitTogether("laptop", "disowned", "orphan")

	harness.Must(t, cluster.Client.Patch(t.Context(), disowned, mergePatch(`{"metadata":{"ownerReferences":null}}`)))
	o.awaitTogether("prod", "disowned")
	harness.Must(t, cluster.Client.Delete(t.Context(), parent))
	// As the garbage collector would, if the follower had a finalizer.
	harness.Must(t, cluster.Client.Patch(t.Context(), orphan, mergePatch(`{"metadata":{"labels":{"doomed":"yes"}}}`)))
	o.awaitTogether("prod", "orphan")

	names := []string{"disowned", "orphan"}
	for i := range 20 {
		names = append(names, o.child(fmt.Sprint("lone-", i), nil).Name)
		o.awaitTogether("prod", names[len(names)-1])
		harness.Must(t, o.has(names[len(names)-1], o.last(names[len(names)-1]))())
	}
	if !slices.ContainsFunc(names, func(name string) bool { return o.last(name) == "prod-1" }) {
		t.Fatal("the first instance has none of them")
	}
	stopFirst()
	o.awaitTogether("prod-2", names...)
}

func TestAFollowersFollowerHasOneOwnerWhenItsRootComesOrGoes(t *testing.T) {
	const families = 12
	o := newOperator(t)
	// While gate is locked, each reconcile of a ServiceAccount waits in the middle.
	var gate sync.RWMutex
	var running sync.Map
	o.setup = func(mgr manager.Manager, id string) error {
		accounts := builder.ControllerManagedBy(mgr).For(&corev1.ServiceAccount{}).WithOptions(runtimecontroller.Options{MaxConcurrentReconciles: families})
		return errors.Join(o.notingKind(mgr, id, &corev1.ConfigMap{}), o.notingKind(mgr, id, &corev1.Secret{}, controller.Follows(&corev1.ConfigMap{}, nil)),
			controller.Complete(mgr, accounts, &corev1.ServiceAccount{}, reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
				if other, runs := running.LoadOrStore(r.Name, id); runs {
					t.Errorf("%s began to reconcile %s while %s still did", id, r.Name, other)
					return reconcile.Result{}, nil
				}
				defer running.Delete(r.Name)
				o.note("account/"+r.Name, id)
				gate.RLock()
				defer gate.RUnlock()
				return reconcile.Result{}, nil
			}), controller.Follows(&corev1.Secret{}, func(account client.Object) (client.ObjectKey, bool) {
				return client.ObjectKey{Name: "child-" + account.GetName()}, strings.HasPrefix(account.GetName(), "object-")
			})))
	}
	o.start("prod-1")
	o.start("prod-2")
	parents := o.createMany(families)
	account := func(parent *corev1.ConfigMap) *corev1.ServiceAccount {
		return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: parent.Name}}
	}
	for _, parent := range parents {
		cluster.Create(t, account(parent))
	}
	// inReconciles changes each account's root while the account is being reconciled.
	inReconciles := func(noted string, change func(parent *corev1.ConfigMap)) {
		gate.Lock()
		defer gate.Unlock()
		for _, parent := range parents {
			harness.Must(t, cluster.Client.Patch(t.Context(), account(parent), mergePatch(`{"metadata":{"annotations":{"round":"`+noted+`"}}}`)))
			harness.Eventually(t, "a reconcile", func() error { _, runs := running.Load(parent.Name); return harness.Expect(runs, "none runs") })
			change(parent)
			o.awaitTogether("prod", noted+parent.Name)
		}
	}
	inReconciles("child-", func(parent *corev1.ConfigMap) { o.child("child-"+parent.Name, parent) })
	for _, parent := range parents {
		o.awaitTogether("prod", parent.Name, "account/"+parent.Name)
	}
	inReconciles("gone/child-", func(parent *corev1.ConfigMap) {
		harness.Must(t, cluster.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "child-" + parent.Name}}))
	})
	// Each is back with the instance that had it first.
	for _, parent := range parents {
		subject := "account/" + parent.Name
		harness.Eventually(t, subject+" to go back", func() error {
			return harness.Expect(o.last(subject) == o.noted(subject)[0], "it has %q", o.noted(subject))
		})
	}
}

func TestAFollowerDrainsWithItsRootAndIsFencedWithIt(t *testing.T) {
	o := newOperator(t)
	contexts, proceed := make(chan context.Context, 1), make(chan struct{})
	var writer client.Client
	o.setup = func(mgr manager.Manager, id string) error {
		work := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			if o.note("child", id); id == "prod" {
				writer = mgr.GetClient()
				contexts <- ctx
				<-proceed
			}
			return reconcile.Result{}, nil
		})
		return errors.Join(o.notingKind(mgr, id, &corev1.ConfigMap{}),
			controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(&corev1.Secret{}), &corev1.Secret{}, work, controller.Follows(&corev1.ConfigMap{}, nil)))
	}
	o.start("prod")
	o.start("laptop")
	parent := o.create("parent", nil)
	o.Await(parent, "prod")
	child := o.child("child", parent)
	ctx := <-contexts
	o.Route(parent, "laptop")
	harness.Consistently(t, "the root to stay", 2*time.Second, o.has("parent", "prod"))
	close(proceed)
	o.awaitTogether("laptop", "parent", "child")
	if err := writer.Delete(context.WithoutCancel(ctx), child); !errors.Is(err, observability.ErrFenced) {
		t.Errorf("a write that the reconcile left behind gives %v", err)
	}
}

func TestALateFollowerOfAChildKindSeesItAll(t *testing.T) {
	o := newOperator(t)
	o.shards.Cache = controller.PartitionedCache
	managers := map[string]manager.Manager{}
	o.setup = func(mgr manager.Manager, id string) error {
		managers[id] = mgr
		return controller.Complete(mgr, configMaps(mgr).Owns(&corev1.Secret{}), &corev1.ConfigMap{}, kept(mgr, func(ctx context.Context, parent *corev1.ConfigMap) (reconcile.Result, error) {
			child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: parent.Name}}
			_, err := controllerutil.CreateOrUpdate(ctx, mgr.GetClient(), child, func() error { return controllerutil.SetControllerReference(parent, child, cluster.Scheme) })
			return reconcile.Result{}, err
		}), controller.Children(&corev1.Secret{}))
	}
	o.start("prod-1")
	stopSecond := o.start("prod-2")
	var names []string
	for _, parent := range o.createMany(20) {
		o.Await(parent, "prod")
		names = append(names, parent.Name)
	}
	harness.Must(t, o.notingKind(managers["prod-1"], "prod-1", &corev1.Secret{}, controller.Follows(&corev1.ConfigMap{}, nil)))
	stopSecond()
	o.awaitTogether("prod-1", names...)
}

func TestAKeyThatNamesNoObjectHasOneOwner(t *testing.T) {
	o := newOperator(t)
	o.setup = func(mgr manager.Manager, id string) error {
		groups := builder.ControllerManagedBy(mgr).Named("groups").Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(
			func(_ context.Context, secret client.Object) []reconcile.Request {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: "group-of-" + secret.GetName()}}}
			}))
		return controller.Complete(mgr, groups, nil, reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
			o.note(r.Name, id)
			return reconcile.Result{}, nil
		}), controller.Unclaimed())
	}
	o.start("prod-1")
	stops := []func(){o.start("prod-2"), o.start("prod-3")}
	o.start("laptop")
	var groups []string
	owners := map[string]bool{}
	for i := range 30 {
		groups = append(groups, "group-of-"+o.child(fmt.Sprint(i), nil).Name)
		o.awaitTogether("prod", groups[i])
		owners[o.last(groups[i])] = true
	}
	for _, group := range groups {
		harness.Must(t, o.has(group, o.last(group))())
	}
	if len(owners) < 2 {
		t.Errorf("only %v had any", owners)
	}
	stops[0]()
	stops[1]()
	o.awaitTogether("prod-1", groups...)
}

func TestTheCLIShowsWhatFollowsWhat(t *testing.T) {
	o := newOperator(t)
	o.shards.LeaseDuration = 20 * time.Second // The CLI waits for a renewal.
	o.setup = func(mgr manager.Manager, id string) error {
		unsharded := builder.ControllerManagedBy(mgr).For(&corev1.Service{}).Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, nil
		}))
		return errors.Join(o.setupFamily(mgr, id), unsharded)
	}
	logs := o.keepLogs()
	o.start("prod")
	o.start("laptop")
	parent := o.create("parent", nil)
	o.Route(parent, "laptop")
	o.Await(parent, "laptop")
	o.child("child", parent)
	o.child("lone", nil)

	expectSays(t, harness.Result{Stdout: logs()}, `"claimed"=["configmap"] "following"=["serviceaccount follows Secret" "secret follows ConfigMap"] "unclaimed"=[] "leaderOnly"=["service"]`)
	expectSays(t, o.envshard("status"), "configmap configmaps sharded", "secret secrets sharded, follows configmaps", "service <none> on the leader alone", "No problems")
	expectSays(t, o.envshard("explain", "secret/child"), "Follows: configmap/parent", "laptop works on it")
	expectSays(t, o.envshard("explain", "secret/lone"), "No ConfigMap controls secret/lone", "prod works on it")
	expectSays(t, o.envshard("route", "secret/child", "laptop"), "secrets go where their configmaps do")
}

func TestAShapeThatCannotBeShardedIsRefused(t *testing.T) {
	o := newOperator(t)
	o.shards.Environment = "prod"
	configMap, secret := &corev1.ConfigMap{}, &corev1.Secret{}
	for want, setup := range map[string]func(manager.Manager) error{
		"has no sharded controller": func(mgr manager.Manager) error {
			return errors.Join(o.notingKind(mgr, "", secret, controller.Follows(configMap, nil)), mgr.Start(t.Context()))
		},
		"would follow itself": func(mgr manager.Manager) error {
			return errors.Join(o.notingKind(mgr, "", secret, controller.Follows(configMap, nil)), o.notingKind(mgr, "", configMap, controller.Follows(secret, nil)))
		},
		"to all of them, or to none": func(mgr manager.Manager) error {
			return errors.Join(o.notingKind(mgr, "", secret), o.notingKind(mgr, "", secret, controller.Unclaimed()))
		},
		"give each the same Follows": func(mgr manager.Manager) error {
			return errors.Join(o.notingKind(mgr, "", secret, controller.Follows(configMap, nil)), o.notingKind(mgr, "", secret, controller.Unclaimed()))
		},
		"would never run": func(mgr manager.Manager) error {
			return controller.Complete(mgr, configMaps(mgr), configMap, controller.Lifecycle(finalizing{idle, idle}), controller.Unclaimed())
		},
		"can do without an object": func(mgr manager.Manager) error {
			return controller.Complete(mgr, configMaps(mgr), nil, kept(mgr, idle))
		},
		"is nil": func(mgr manager.Manager) error { return o.notingKind(mgr, "", secret, controller.Follows(nil, nil)) },
	} {
		mgr, err := o.shards.NewManager(o.config, o.manager)
		harness.Must(t, err)
		expectError(t, setup(mgr), want)
	}
}
