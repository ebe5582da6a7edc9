package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

const (
	// breakpoint, as an annotation, stops the whole process once in the middle of a reconcile.
	breakpoint = "example.com/breakpoint"
	// failCleanup, as an annotation, makes the cleanup fail.
	failCleanup = "example.com/fail-cleanup"
	// blockIn, as an annotation, blocks the reconcile for good in the process that it names.
	blockIn = "example.com/block-in"
	// crash, as an annotation, ends the process: by a panic if it says so, and else at once.
	crash = "example.com/crash"
)

// runOperator works on the Tokens of the namespace that has its name.
func runOperator(name string, args []string) error {
	options := controller.Options{Operator: name, Version: "v1.2.3"}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	options.BindFlags(flags)
	metrics := flags.String("metrics-bind-address", "0", "")
	secrets := flags.Bool("secrets", false, "whether it also has a controller of Secrets")
	configMaps := flags.Bool("config-maps", false, "whether it also has a controller of ConfigMaps")
	namespace := flags.Bool("own-namespace", false, "whether it also claims its Namespace")
	gadgets := flags.Bool("gadgets", false, "whether it also has a controller of Gadgets, in a group of its name")
	flags.StringVar(&options.Finalizer, "own-finalizer", "", "")
	flags.StringVar(&options.Version, "version", options.Version, "")
	ctrl.RegisterFlags(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	fmt.Printf("process %d of parent %d has started\n", os.Getpid(), os.Getppid())
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig()))
	scheme := runtime.NewScheme()
	if err := errors.Join(v1alpha1.AddToScheme(scheme), corev1.AddToScheme(scheme)); err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	caches := cache.Options{DefaultNamespaces: map[string]cache.Config{name: {}}}
	if *namespace {
		caches.ByObject = map[client.Object]cache.ByObject{&corev1.Namespace{}: {Field: fields.OneTermEqualSelector("metadata.name", name)}}
	}
	mgr, err := options.NewManager(config, ctrl.Options{
		Scheme: scheme, Metrics: server.Options{BindAddress: *metrics},
		Cache: caches, Controller: ctrlconfig.Controller{RecoverPanic: new(false)},
	})
	if err != nil {
		return err
	}
	r := &signer{client: mgr.GetClient(), environment: options.Environment}
	builder := ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Token{})
	if err := controller.Complete(mgr, builder, &v1alpha1.Token{}, controller.Lifecycle[*v1alpha1.Token](r)); err != nil {
		return err
	}
	gadget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": name + ".example.com/v1", "kind": "Gadget"}}
	if err := errors.Join(addIdler(*secrets, mgr, &corev1.Secret{}), addIdler(*configMaps, mgr, &corev1.ConfigMap{}),
		addIdler(*namespace, mgr, &corev1.Namespace{}), addIdler(*gadgets, mgr, gadget)); err != nil {
		return err
	}
	if err := mgr.Start(ctx); err != nil {
		return err
	}
	fmt.Println("stopped in order")
	return nil
}

// An idler does nothing, but its kind gets a finalizer.
type idler[T client.Object] struct{}

func addIdler[T client.Object](wanted bool, mgr ctrl.Manager, kind T) error {
	if !wanted {
		return nil
	}
	return controller.Complete(mgr, ctrl.NewControllerManagedBy(mgr).For(kind), kind, controller.Lifecycle[T](idler[T]{}))
}

func (idler[T]) Reconcile(context.Context, T) (ctrl.Result, error) {
	return ctrl.Result{}, nil
}
func (idler[T]) Finalize(context.Context, T) (ctrl.Result, error) {
	return ctrl.Result{}, nil
}

// A signer puts its environment's name in a Token's status.
type signer struct {
	client      client.Client
	environment string
	stopped     atomic.Bool
}

func (r *signer) Reconcile(ctx context.Context, token *v1alpha1.Token) (ctrl.Result, error) {
	switch {
	case token.Annotations[blockIn] == strconv.Itoa(os.Getpid()):
		fmt.Println("blocked for good")
		select {}
	case token.Annotations[crash] == "panic":
		panic("it has the annotation " + crash)
	case token.Annotations[crash] != "":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	if token.Annotations[breakpoint] != "" && !r.stopped.Swap(true) {
		continued := make(chan os.Signal, 1)
		signal.Notify(continued, syscall.SIGCONT)
		fmt.Println("at the breakpoint")
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		<-continued
		err := r.client.Status().Patch(ctx, token, signature(r.environment))
		fmt.Println("the write after the breakpoint gave", err)
		return ctrl.Result{}, err
	}
	if token.Spec.Suspend || signedBy(token) == r.environment {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, r.client.Status().Patch(ctx, token, signature(r.environment))
}

func (r *signer) Finalize(_ context.Context, token *v1alpha1.Token) (ctrl.Result, error) {
	if token.Annotations[failCleanup] != "" {
		return ctrl.Result{}, fmt.Errorf("it has the annotation %s", failCleanup)
	}
	fmt.Println("cleaned up", token.Name)
	return ctrl.Result{}, nil
}

func signature(name string) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil,
		`{"status":{"conditions":[{"type":"Ready","status":"True","reason":"Signed","message":%q,"lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`, name))
}

func signedBy(token *v1alpha1.Token) string {
	if len(token.Status.Conditions) == 0 {
		return ""
	}
	return token.Status.Conditions[0].Message
}
