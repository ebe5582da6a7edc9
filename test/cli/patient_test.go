package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

const (
	// ailment, as an annotation, says how the patient's reconcile of an object goes wrong.
	ailment = "example.com/ailment"
	// ownFinalizer is the patient's, which it manages as an operator without envshard does.
	ownFinalizer = "example.com/cleanup"
	// password is in the patient's error.
	password = "hunter2hunter2"
)

// runPatient is an operator with plain reconcilers, of Tokens, of the ConfigMaps that follow them, and of ServiceAccounts.
func runPatient(name string, args []string) error {
	options := controller.Options{Operator: name, Version: "v1"}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	options.BindFlags(flags)
	metrics := flags.String("metrics-bind-address", "0", "")
	electionID := flags.String("leader-election-id", "", "")
	if err := errors.Join(flags.Parse(args), v1alpha1.AddToScheme(scheme.Scheme)); err != nil {
		return err
	}
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig()))
	mgr, err := options.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: *metrics}, Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{name: {}}},
		LeaderElection: *electionID != "", LeaderElectionID: *electionID, LeaderElectionNamespace: options.LeaseNamespace,
	})
	if err != nil {
		return err
	}
	for object, placement := range map[client.Object]controller.KindOption{&v1alpha1.Token{}: nil, &corev1.ConfigMap{}: controller.Follows(&v1alpha1.Token{}, nil)} {
		// After three quick tries, the backoff is at once the longest that controller-runtime has.
		builder := ctrl.NewControllerManagedBy(mgr).For(object).WithOptions(ctrlcontroller.Options{
			MaxConcurrentReconciles: 4, RateLimiter: workqueue.NewTypedItemFastSlowRateLimiter[reconcile.Request](time.Millisecond, 1000*time.Second, 3),
		})
		if err := controller.Complete(mgr, builder, object, patient{mgr.GetClient(), object}, placement); err != nil {
			return err
		}
	}
	// This one is not sharded.
	accounts := patient{mgr.GetClient(), &corev1.ServiceAccount{}}
	if err := ctrl.NewControllerManagedBy(mgr).For(accounts.example).Complete(accounts); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

type patient struct {
	client.Client
	example client.Object
}

func (p patient) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	object, _ := p.example.DeepCopyObject().(client.Object)
	for {
		if err := p.Get(ctx, request.NamespacedName, object); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		if object.GetAnnotations()[ailment] != "hang" {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Printf("reconciling %s, round %q\n", request.Name, object.GetAnnotations()[round])
	terminating := object.GetDeletionTimestamp() != nil
	switch object.GetAnnotations()[ailment] {
	case "error":
		return ctrl.Result{}, errors.New("cannot reach postgres://app:" + password + "@db:5432 \x1b[2J")
	case "panic":
		panic("the map is nil")
	case "terminal":
		return ctrl.Result{}, reconcile.TerminalError(errors.New("the size is negative"))
	case "wait":
		return ctrl.Result{}, nil
	case "cleanup":
		if terminating {
			return ctrl.Result{}, errors.New("the bucket is not empty")
		}
	}
	if terminating && slices.Contains(object.GetFinalizers(), ownFinalizer) {
		object.SetFinalizers(nil)
		return ctrl.Result{}, p.Update(ctx, object)
	}
	return ctrl.Result{}, nil
}

// round, as an annotation, is printed with each reconcile.
const round = "example.com/round"

func (s *site) spawnPatient(flags ...string) *harness.Process {
	s.t.Helper()
	program, err := os.Executable()
	harness.Must(s.t, err)
	args := append([]string{"patient", s.name, "--environment", "prod", "--lease-namespace", s.leaseNamespace}, flags...)
	return harness.Spawn(s.t, "prod", cluster.Command(s.t, s.account, program, args...))
}

func (s *site) startPatient(flags ...string) *harness.Process {
	s.t.Helper()
	process := s.spawnPatient(flags...)
	process.AwaitLog("Partitions assigned")
	return process
}

// createAiling makes a Token that has an ailment, and the patient's finalizer.
func (s *site) createAiling(name, how string) *v1alpha1.Token {
	s.t.Helper()
	token := s.token(name)
	token.Annotations, token.Finalizers = map[string]string{ailment: how}, []string{ownFinalizer}
	cluster.Create(s.t, token)
	return token
}

// childOf returns the metadata of an object that a Token controls.
func childOf(token *v1alpha1.Token, name, how string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: token.Namespace, Name: name, Annotations: map[string]string{ailment: how},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(token, v1alpha1.GroupVersion.WithKind("Token"))},
	}
}

// awaitProblems waits until status lists just some problems, each with its error if it has one.
func (s *site) awaitProblems(want string) (problems []problem) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("the problems %q", want), func() error {
		problems = s.status().Problems
		return harness.Expect(reasons(problems) == want && !slices.ContainsFunc(problems, lacksError), "they are %+v", problems)
	})
	return problems
}

func lacksError(p problem) bool { return strings.Contains(p.Message, "No Event with its error") }
