package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	listAll metav1.ListOptions
	size    = prometheus.NewGaugeVec(prometheus.GaugeOpts{}, nil)
)

type gauges struct{ own *prometheus.GaugeVec }

func (r gauges) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	size.WithLabelValues(req.Namespace, req.Name).Set(1) // want gauge gauges
	r.record(&corev1.ConfigMap{})
	return ctrl.Result{}, nil
}

func (r gauges) record(object client.Object) {
	r.own.With(prometheus.Labels{"id": fmt.Sprintf("page/%s", object.GetName())}).Set(1) // want gauge gauges
}

type goroutines struct {
	client.Client
	running sync.WaitGroup
}

func (r *goroutines) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	go println(req.Name)                                           // want goroutine goroutines
	time.AfterFunc(time.Second, func() { println() })              // want goroutine goroutines
	r.running.Go(func() { _ = r.List(context.Background(), nil) }) // want goroutine goroutines
	forever := lasting()
	go func() { _ = r.List(forever, nil) }() // want goroutine goroutines
	done := make(chan struct{})
	go func() { close(done) }() // want goroutine goroutines
	select {
	case <-done:
	case <-time.After(time.Second):
	}
	return ctrl.Result{}, nil
}

func lasting() context.Context { return context.Background() }

type clients struct{ early typedcore.CoreV1Interface }

func (r *clients) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	_, _ = r.early.Pods(req.Namespace).List(ctx, listAll)
	config, _ := rest.InClusterConfig()
	made, _ := dynamic.NewForConfig(config) // want own-client clients
	_, err := made.Resource(corev1.SchemeGroupVersion.WithResource("pods")).List(ctx, listAll)
	return ctrl.Result{}, err
}

type contexts struct{ client.Client }

func (r *contexts) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx := context.Background() // want context contexts mended
	page := &corev1.ConfigMap{}
	_ = r.Get(ctx, req.NamespacedName, page)
	done := make(chan error)
	go func() { done <- r.Update(context.TODO(), page) }() // want context contexts mended
	<-done
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error { return r.Update(context.TODO(), page) }) // want context contexts mended
	return ctrl.Result{}, r.remove(page)
}

func (r *contexts) remove(page client.Object) error {
	later := func(_ context.Context) func() error {
		return func() error { return r.Update(context.Background(), page) } // want context contexts
	}
	_ = later(nil)()
	func(ctx context.Context) {
		if ctx.Err() != nil {
			_ = r.Update(context.Background(), page) // want context contexts
		}
	}(nil)
	return r.Delete(context.TODO(), page) // want context contexts
}

type mendable struct {
	late  kubernetes.Interface
	again client.Client
}

func (r *mendable) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	_, _ = r.late.CoreV1().Pods(req.Namespace).List(context.TODO(), listAll) // want context mendable mended
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)    // want context mendable mended
	defer cancel()
	return ctrl.Result{}, r.again.List(ctx, &corev1.PodList{})
}
