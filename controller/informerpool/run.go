package informerpool

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/controller/internal/scope"
)

const (
	minRetry = 500 * time.Millisecond
	// maxRetry is about how long it takes to notice a new CRD or permission.
	maxRetry = 10 * time.Second
)

func (p *Pool) start(s source) *informer {
	logger := p.log.WithValues("kind", s.kind.GroupKind().String(), "namespace", s.namespace)
	ctx, stop := context.WithCancel(log.IntoContext(p.ctx, logger))
	i := &informer{
		stop:        stop,
		stopped:     ctx.Done(),
		settled:     make(chan struct{}),
		subscribers: map[string]map[*scope.Scope]struct{}{},
	}
	go p.run(ctx, s, i)
	return i
}

// run is in place of Reflector.Run, which logs every failure, tells nobody of
// it, and backs off for up to a minute.
func (p *Pool) run(ctx context.Context, s source, i *informer) {
	for delay := minRetry; ; delay = min(2*delay, maxRetry) {
		began := time.Now()
		err := p.listAndWatch(ctx, s, i)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			p.metrics.failed(s, cause(err))
			if i.report(err) {
				log.FromContext(ctx).Error(err, "Cannot watch a kind; will keep trying")
			}
		}
		if time.Since(began) > maxRetry {
			delay = minRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.25)):
		}
	}
}

func (p *Pool) listAndWatch(ctx context.Context, s source, i *informer) error {
	mapping, err := p.mapper.RESTMapping(s.kind.GroupKind(), s.kind.Version)
	if err != nil {
		return err
	}
	if s.namespace != "" && mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return fmt.Errorf("it is cluster-scoped, so there is none in namespace %q", s.namespace)
	}
	resource := p.client.Resource(mapping.Resource).Namespace(s.namespace)

	lister := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = p.selector
			// A reflector would settle for any version, however old, and the
			// object's previous owner may have acted on a newer one.
			options.ResourceVersion = ""
			// Nor does it pass its context on to a list. client-go would log an error
			// if the informer were stopped during the reply. It returns every error too.
			return resource.List(log.IntoContext(ctx, logr.Discard()), options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = p.selector
			w, err := resource.Watch(ctx, options)
			// Not before now: a role may allow list and forbid watch.
			if err == nil && i.report(nil) {
				log.FromContext(ctx).Info("Watching a kind that had failed")
			}
			return w, err
		},
	}}
	reflector := cache.NewReflectorWithOptions(lister, &unstructured.Unstructured{}, store{i},
		cache.ReflectorOptions{Name: "informerpool", TypeDescription: mapping.Resource.Resource})
	err = reflector.ListAndWatchWithContext(ctx)
	if apierrors.IsNotFound(err) {
		// The mapper remembers a kind after its CRD has gone.
		return &meta.NoKindMatchError{GroupKind: s.kind.GroupKind(), SearchedVersions: []string{s.kind.Version}}
	}
	return err
}

// listThenWatch turns streaming lists off. A reflector retries those by itself
// when it is refused a connection, and Watch could not name that cause.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// The causes of failure, as the metric labels them.
const (
	causeForbidden    = "forbidden"
	causeNotInstalled = "not_installed"
	causeOther        = "other"
)

func cause(err error) string {
	switch {
	case err == nil:
		return ""
	case apierrors.IsForbidden(err):
		return causeForbidden
	case meta.IsNoMatchError(err):
		return causeNotInstalled
	}
	return causeOther
}
