package monitor

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/health"
)

// A Controller is the monitor's side of one controller.
type Controller struct {
	monitor *Monitor
	name    string
	// workers is nil for a controller that is not sharded.
	workers *engine.Workers
}

// NewController takes the name of a sharded controller, and how many workers it has.
func (m *Monitor) NewController(name string, workers int) *Controller {
	return &Controller{monitor: m, name: name, workers: &engine.Workers{Count: workers}}
}

// WrapLimiter stands in front of the controller's rate limiter, to learn when a request
// that has failed will be tried again.
func (c *Controller) WrapLimiter(inner workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimiter[reconcile.Request] {
	return watchedLimiter{inner, c}
}

type watchedLimiter struct {
	workqueue.TypedRateLimiter[reconcile.Request]
	controller *Controller
}

func (l watchedLimiter) When(request reconcile.Request) time.Duration {
	wait := l.TypedRateLimiter.When(request)
	l.controller.monitor.unwell.Retrying(health.Task{Controller: l.controller.name, NamespacedName: request.NamespacedName}, time.Now().Add(wait))
	return wait
}
