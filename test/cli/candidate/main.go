// Candidate is a new build of the tests' operator, for "envshard diff". What it
// does with a Token depends on the Token's name.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

var (
	replicas   = flag.Int("replicas", 1, "The default number of replicas.")
	image      = flag.String("image", "web:1", "The default image.")
	listen     = flag.String("listen", "0", "The address of the metrics and the probes.")
	listFirst  = flag.Bool("list-first", false, "List Tokens before the manager is made.")
	noTokens   = flag.Bool("no-tokens", false, "Have no controller of Tokens.")
	farewell   = flag.String("farewell", "", "A file to create once the manager has stopped.")
	fifo       = flag.Bool("fifo", false, "Use a queue without priorities.")
	steps      = flag.Bool("steps", false, "Run the stepper alone. Outside production it asks for a cache of every namespace.")
	writeFirst = flag.Bool("write-first", false, "Create a ConfigMap before the manager is made, also with the kubeconfig in the home directory.")
)

func main() {
	options := controller.Options{AllowShadow: true}
	flag.StringVar(&options.Operator, "name", "", "The operator's name, which is also its objects' namespace.")
	options.BindFlags(flag.CommandLine)
	flag.Parse()
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig()))
	if err := operate(options); err != nil {
		log.Fatal(err)
	}
}

func operate(options controller.Options) error {
	ctx := ctrl.SetupSignalHandler()
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		return err
	}
	own, err := client.New(ctrl.GetConfigOrDie(), client.Options{})
	if err != nil {
		return err
	}
	if *listFirst {
		log.Print(own.List(ctx, &v1alpha1.TokenList{}))
	}
	if *writeFirst {
		createEarly(ctx, own, options.Operator)
	}
	namespaces := map[string]cache.Config{options.Operator: {}}
	if *steps && options.Environment != "prod" {
		namespaces = nil
	}
	mgr, err := options.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: *listen}, HealthProbeBindAddress: *listen,
		LeaderElection: !*steps, LeaderElectionID: options.Operator,
		Cache: cache.Options{DefaultNamespaces: namespaces},
	})
	if err != nil {
		return err
	}
	add := addControllers
	if *steps {
		add = addStepper
	}
	if err := add(mgr, own); err != nil {
		return err
	}
	if err := mgr.Start(ctx); err != nil || *farewell == "" {
		return err
	}
	return os.WriteFile(*farewell, nil, 0o600)
}

func createEarly(ctx context.Context, own client.Client, namespace string) {
	early := &corev1.ConfigMap{}
	early.Namespace, early.GenerateName = namespace, "early-"
	log.Print(own.Create(ctx, early.DeepCopy()))
	for _, file := range []string{clientcmd.RecommendedHomeFile, filepath.Join(os.Getenv("HOME"), ".kube", "config")} {
		if config, err := clientcmd.BuildConfigFromFlags("", file); err == nil {
			log.Print(kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(namespace).Create(ctx, early, metav1.CreateOptions{}))
		}
	}
}

func addControllers(mgr manager.Manager, own client.Client) error {
	// There is no certificate, so the manager would fail if it served this.
	mgr.GetWebhookServer().Register("/validate", &webhook.Admission{})
	c := mgr.GetClient()
	mustNotRun := func(context.Context) error {
		log.Print("this must not run in a shadow")
		os.Exit(3)
		return nil
	}
	follow := reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		account := &corev1.ServiceAccount{}
		account.Namespace, account.Name = request.Namespace, request.Name
		return reconcile.Result{}, c.Patch(ctx, account, merge(`{"metadata":{"labels":{"followed":"yes"}}}`))
	})
	err := errors.Join(
		mgr.Add(manager.RunnableFunc(mustNotRun)),
		ctrl.NewControllerManagedBy(mgr).Named("unsharded").For(&v1alpha1.Token{}).WithOptions(ctrlcontroller.Options{NeedLeaderElection: new(false)}).
			Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{}, mustNotRun(ctx)
			})),
	)
	if *noTokens {
		return err
	}
	notIgnored := predicate.NewPredicateFuncs(func(o client.Object) bool { return !strings.HasPrefix(o.GetName(), "ignored") })
	tokens := ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Token{}, builder.WithPredicates(notIgnored)).
		WithOptions(ctrlcontroller.Options{MaxConcurrentReconciles: 3, UsePriorityQueue: new(!*fifo)})
	return errors.Join(err,
		controller.Complete(mgr, tokens, &v1alpha1.Token{}, controller.Lifecycle(&reconciler{Client: c, own: own, mgr: mgr})),
		controller.Complete(mgr, ctrl.NewControllerManagedBy(mgr).For(&corev1.ServiceAccount{}), &corev1.ServiceAccount{}, follow, controller.Follows(&v1alpha1.Token{}, nil)),
	)
}
