package main

import (
	"bytes"
	"container/heap"
	"context"
	"maps"
	"regexp"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
)

var (
	buffers    = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	reconciles = prometheus.NewCounterVec(prometheus.CounterOpts{}, nil)
)

type limits struct {
	replicas int
	labels   map[string]string
}

type harmless struct {
	client.Client
	fenced   kubernetes.Interface
	recorder record.EventRecorder
	log      logr.Logger
	mu       sync.Mutex
	once     sync.Once
	pattern  *regexp.Regexp
	lazy     *regexp.Regexp
	defaults limits
	template *corev1.ConfigMap
	selector labels.Selector
	started  time.Time
	ticker   *time.Ticker
	slots    chan struct{}
	wake     chan event.GenericEvent
	zones    *zoneList
}

func (r *harmless) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	r.memory(ctx, req)
	r.metrics(req)
	r.concurrency(ctx)
	return ctrl.Result{}, r.requests(ctx, req)
}

func (r *harmless) memory(ctx context.Context, req ctrl.Request) {
	lock := r.mu.Lock
	lock()
	defer r.mu.Unlock()
	r.log = ctrl.LoggerFrom(ctx)
	r.once.Do(func() { r.pattern = regexp.MustCompile("a") })
	if r.lazy == nil {
		r.lazy = regexp.MustCompile("b")
	}
	r.slots <- struct{}{}
	<-r.slots
	<-r.ticker.C
	heap.Push(&backlog{}, 1)
	utilruntime.ReallyCrash = false
	_ = r.selector.Add()
	_ = r.started.Add(time.Second)
	_ = r.zones.names

	own := r.defaults
	own.replicas++
	own.labels = maps.Clone(own.labels)
	own.labels["name"] = req.Name
	r.defaults.scaled()

	r.defaults.DeepCopy().labels["name"] = req.Name
	page := r.template.DeepCopy()
	page.Data["name"] = req.Name
	r.wake <- event.GenericEvent{Object: page}
	r.recorder.Event(page, "Normal", "Seen", "")

	local := &struct {
		parent *harmless
		seen   sets.Set[string]
		count  map[string]int
	}{r, sets.New[string](), map[string]int{}}
	local.seen.Insert(req.Name)
	local.count[req.Name]++

	buffer := buffers.Get().(*bytes.Buffer)
	buffer.WriteString(req.Name)
	buffers.Put(buffer)
}

func (s *limits) DeepCopy() *limits {
	out := *s
	if s.labels != nil {
		out.labels = maps.Clone(s.labels)
	}
	return &out
}

func (s limits) scaled() int {
	s.replicas *= 2
	return s.replicas
}

func (r *harmless) metrics(req ctrl.Request) {
	reconciles.WithLabelValues(req.Name).Inc()
	size.WithLabelValues("all", "all").Set(1)
	size.DeleteLabelValues(req.Namespace, req.Name)
}

func (r *harmless) concurrency(ctx context.Context) {
	var group sync.WaitGroup
	group.Add(1)
	go func() { defer group.Done() }()
	group.Go(func() {})
	group.Wait()

	var errors errgroup.Group
	errors.Go(func() error { return nil })
	_ = errors.Wait()

	results := make(chan int)
	go func() { results <- 1 }()
	<-results

	beating, stop := context.WithCancel(ctx)
	defer stop()
	go func() { <-beating.Done() }()
	defer time.AfterFunc(time.Second, stop).Stop()
}

func (r *harmless) requests(ctx context.Context, req ctrl.Request) error {
	secret := &corev1.Secret{}
	defer func() { _ = r.Update(context.Background(), secret) }()
	r.mu.Lock()
	secret.Labels = r.template.Labels
	r.mu.Unlock()
	_ = r.Create(ctx, secret)
	_, _ = r.fenced.CoreV1().Pods("").List(ctx, listAll)
	config, _ := clientcmd.RESTConfigFromKubeConfig(secret.Data["kubeconfig"])
	remote, _ := client.New(config, client.Options{})
	return remote.List(ctx, &corev1.PodList{})
}
