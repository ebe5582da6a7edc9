// Worker is an operator of Tokens for "envshard canary" and "envshard top". It writes
// nothing, unless a Token's name or --defect says so.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

var (
	buildsDefect   = flag.String("defect", "", "What is wrong with this build: fail, crash, hang, loop or unready.")
	laterDefect    = flag.String("later", "", "The defect that it has once it has reconciled a Token called trigger.")
	warmUp         = flag.Duration("warm-up", 0, "How long its first reconcile takes.")
	otherNamespace = flag.String("other-namespace", "", "A second namespace of its objects.")
)

func main() {
	options := controller.Options{AllowShadow: true}
	flag.StringVar(&options.Operator, "name", "", "The operator's name, which is also its objects' namespace.")
	flag.StringVar(&options.Version, "build", "v1", "The version.")
	options.BindFlags(flag.CommandLine)
	flag.Parse()
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig()))
	if err := operate(options); err != nil {
		log.Fatal(err)
	}
}

func operate(options controller.Options) error {
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		return err
	}
	namespaces := map[string]cache.Config{options.Operator: {}, cmp.Or(*otherNamespace, options.Operator): {}}
	mgr, err := options.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: namespaces},
	})
	if err != nil {
		return err
	}
	builder := ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Token{}).Owns(&corev1.ConfigMap{})
	if err := controller.Complete(mgr, builder, &v1alpha1.Token{}, controller.Lifecycle(&reconciler{Client: mgr.GetClient()})); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

type reconciler struct {
	client.Client
	calls, staleCalls atomic.Int64
	triggered         atomic.Bool
}

func (r *reconciler) defect() string {
	if r.triggered.Load() {
		return *laterDefect
	}
	return *buildsDefect
}

func (r *reconciler) Reconcile(ctx context.Context, token *v1alpha1.Token) (ctrl.Result, error) {
	fmt.Println("reconciling", token.Name)
	call := r.calls.Add(1)
	if call == 1 {
		time.Sleep(*warmUp)
	}
	is := func(prefix string) bool { return strings.HasPrefix(token.Name, prefix) }
	if is("trigger") {
		r.triggered.Store(true)
	}
	switch defect := r.defect(); {
	case defect == "crash":
		os.Exit(2)
	case defect == "hang", is("hung"):
		<-ctx.Done()
	case defect == "fail", is("broken"), is("flaky") && call%25 == 0:
		return ctrl.Result{}, errors.New("it does not work")
	case defect == "loop":
		time.Sleep(10 * time.Millisecond)
		return ctrl.Result{}, r.count(ctx, token, call)
	case is("ready"):
		return ctrl.Result{}, r.setReady(ctx, token, defect != "unready")
	case is("unready"):
		return ctrl.Result{}, r.setReady(ctx, token, false)
	case is("slow"):
		time.Sleep(200 * time.Millisecond)
		return ctrl.Result{RequeueAfter: time.Millisecond}, nil
	case is("stale"):
		if r.staleCalls.Add(1)%5 != 0 {
			token.ResourceVersion = "1"
		}
		time.Sleep(100 * time.Millisecond)
		return ctrl.Result{}, r.count(ctx, token, call)
	}
	return ctrl.Result{}, nil
}

func (r *reconciler) Finalize(context.Context, *v1alpha1.Token) (ctrl.Result, error) {
	if r.defect() == "fail" {
		return ctrl.Result{}, errors.New("it does not work")
	}
	return ctrl.Result{}, nil
}

func (r *reconciler) setReady(ctx context.Context, token *v1alpha1.Token, ready bool) error {
	before, condition := token.DeepCopy(), metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Reconciled"}
	if ready {
		condition.Status = metav1.ConditionTrue
	}
	if !meta.SetStatusCondition(&token.Status.Conditions, condition) {
		return nil
	}
	return r.Status().Patch(ctx, token, client.MergeFrom(before))
}

// count makes a change, which causes the next reconcile.
func (r *reconciler) count(ctx context.Context, token *v1alpha1.Token, call int64) error {
	metav1.SetMetaDataAnnotation(&token.ObjectMeta, "example.com/calls", strconv.FormatInt(call, 10))
	return r.Update(ctx, token)
}
