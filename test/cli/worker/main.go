// Worker is an operator of Tokens for "envshard canary" and "envshard top". It writes
// nothing, unless a Token's name or --defect says so.
package main

import (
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
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/courier/api/v1alpha1"
)

var defect = flag.String("defect", "", "What is wrong with this build: fail, crash, hang or loop.")

func main() {
	var options controller.Options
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
	mgr, err := options.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{options.Operator: {}}},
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
}

func (r *reconciler) Reconcile(ctx context.Context, token *v1alpha1.Token) (ctrl.Result, error) {
	fmt.Println("reconciling", token.Name)
	call := r.calls.Add(1)
	is := func(prefix string) bool { return strings.HasPrefix(token.Name, prefix) }
	switch {
	case *defect == "crash":
		os.Exit(2)
	case *defect == "hang", is("hung"):
		<-ctx.Done()
	case *defect == "fail", is("broken"), is("flaky") && call%25 == 0:
		return ctrl.Result{}, errors.New("it does not work")
	case *defect == "loop":
		time.Sleep(10 * time.Millisecond)
		return ctrl.Result{}, r.count(ctx, token, call)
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
	if *defect == "fail" {
		return ctrl.Result{}, errors.New("it does not work")
	}
	return ctrl.Result{}, nil
}

// count makes a change, which causes the next reconcile.
func (r *reconciler) count(ctx context.Context, token *v1alpha1.Token, call int64) error {
	token.Annotations["example.com/calls"] = strconv.FormatInt(call, 10)
	return r.Update(ctx, token)
}
