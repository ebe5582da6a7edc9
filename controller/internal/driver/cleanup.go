package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/internal/telemetry"
)

const (
	// staleFinalizerRetry is for a removal that the server turned down as stale,
	// in case the cache never shows why.
	staleFinalizerRetry = 5 * time.Second
	// overdueAfter is how long a Finalize may ask for more time before that is reported.
	overdueAfter = time.Minute
)

// cleanUp runs Finalize or Deleted, and tells the machine how that went. A panic
// counts as a failure, and then goes on its way to controller-runtime.
func (c *call) cleanUp(ctx context.Context) (result reconcile.Result, err error) {
	var span telemetry.Span
	if c.Hook != engine.DeletedHook {
		ctx, span = c.driver.Reporter.BeginFinalize(ctx, c.driver.Identify(c.Copy), c.Deleted)
	}
	err = errPanicked
	defer func() {
		outcome := c.outcome(result, err)
		failure := c.failure(outcome, err)
		over, isOver := c.step(engine.Returned{Call: c.Call, Outcome: outcome, Err: err}).effect.(engine.CleanupOver)
		if outcome == engine.Finished && !result.IsZero() {
			c.dispatcher.objectless.requested(c.key, nil) // A plain reconciler goes on, with a key that names no object.
		} else if isOver {
			result, err = c.removeFinalizer(ctx, over)
		}
		if err != nil {
			failure = err
		}
		span.End(failure)
		// One that was given up has had its report, and a lost race needs none.
		if failure != nil && (err != nil || !isOver) && outcome != engine.Cancelled && !apierrors.IsConflict(err) && !errors.Is(err, engine.ErrUnclaimed) {
			logr.FromContextOrDiscard(ctx).Error(failure, "A cleanup has failed, and will be tried again")
			c.cleanupFailure = failure
		}
	}()
	hookCtx := ctx
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		hookCtx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	return c.invoke(hookCtx)
}

func (c *call) outcome(result reconcile.Result, err error) engine.Outcome {
	switch {
	case err == nil && (result.IsZero() || c.dispatcher.hooks.Ordinary != nil):
		// Some ordinary reconcilers always ask to be requeued, which must not pin the name.
		return engine.Finished
	case c.Permit.Err() != nil, c.dispatcher.stopped():
		return engine.Cancelled
	case errors.Is(err, reconcile.TerminalError(nil)):
		return engine.Hopeless
	case apierrors.IsNotFound(err):
		return engine.NotFound
	default:
		return engine.Unfinished
	}
}

func (c *call) removeFinalizer(ctx context.Context, over engine.CleanupOver) (reconcile.Result, error) {
	if over.RemoveFinalizer == nil {
		return reconcile.Result{}, nil
	}
	err := client.IgnoreNotFound(c.driver.Store.Patch(ctx, c.driver.CopyOf(c.Copy), over.RemoveFinalizer))
	if err == nil {
		return reconcile.Result{}, nil
	}
	if c.step(engine.FinalizerStays{Call: c.Call, Stale: kinds.IsStale(err)}); kinds.IsStale(err) {
		return reconcile.Result{RequeueAfter: staleFinalizerRetry}, nil
	}
	return reconcile.Result{}, fmt.Errorf("cannot remove the finalizer: %w", err)
}

// overdue is the failure of a Finalize that returns no error, and never finishes.
type overdue struct{ status string }

func (o overdue) Error() string { return "it keeps asking for more time" + o.status }

// failure returns what was wrong with a try, or nil. To ask for more time is
// normal at first: it is how a Finalize waits for something else to go.
func (c *call) failure(outcome engine.Outcome, err error) error {
	since, patience := c.Copy.GetDeletionTimestamp(), overdueAfter
	if c.Timeout > 0 {
		patience = min(patience, c.Timeout/2) // Say so before it is given up.
	}
	if err != nil || outcome != engine.Unfinished || since == nil || time.Since(since.Time) < patience {
		return err
	}
	return overdue{troubleIn(c.Copy)}
}

// troubleIn quotes the condition by which an object says what holds it up, if it follows kstatus.
func troubleIn(object metav1.Object) string {
	var parsed struct {
		Status struct {
			Conditions []struct {
				Type    string `json:"type"`
				Status  string `json:"status"`
				Reason  string `json:"reason"`
				Message string `json:"message"`
			} `json:"conditions"`
		} `json:"status"`
	}
	if content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object); err != nil || runtime.DefaultUnstructuredConverter.FromUnstructured(content, &parsed) != nil {
		return ""
	}
	for _, c := range parsed.Status.Conditions {
		if (c.Type == "Stalled" || c.Type == "Reconciling") && c.Status == string(metav1.ConditionTrue) {
			return fmt.Sprintf(", and its status says %s: %s", c.Reason, c.Message)
		}
	}
	return ""
}
