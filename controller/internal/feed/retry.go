package feed

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

const retryPause = 500 * time.Millisecond

// Retrying returns a source that waits out an API server that is away. A
// reflector that saw those errors would back off for up to a minute, and keep
// the operator blind long after the server's return.
func Retrying(source toolscache.ListerWatcher) *toolscache.ListWatch {
	inner := toolscache.ToListerWatcherWithContext(source)
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return RetryWhileAway(ctx, func() (runtime.Object, error) { return inner.ListWithContext(ctx, options) })
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return RetryWhileAway(ctx, func() (watch.Interface, error) { return inner.WatchWithContext(ctx, options) })
		},
	}
}

// RetryWhileAway repeats a request for as long as the API server is away.
func RetryWhileAway[T any](ctx context.Context, request func() (T, error)) (T, error) {
	for first := true; ; first = false {
		result, err := request()
		var unreachable *url.Error
		away := errors.As(err, &unreachable) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err)
		if !away || ctx.Err() != nil {
			return result, err
		}
		if first {
			logr.FromContextOrDiscard(ctx).Info("Cannot reach the API server; waiting for it", "error", err.Error())
		}
		pause := retryPause
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			pause = max(pause, time.Duration(seconds)*time.Second)
		}
		if !sleep(ctx, wait.Jitter(pause, 0.5)) {
			return result, err
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
