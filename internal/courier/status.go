package courier

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// The condition types of kstatus. The last two are present only while true.
const (
	conditionReady       = "Ready"
	conditionReconciling = "Reconciling"
	conditionStalled     = "Stalled"
)

const (
	maxMessage = 1000
	minRecheck = 2 * time.Second
	maxRecheck = time.Minute
)

// An outcome is how one reconcile went.
type outcome struct {
	// ready is whether the child can be used, which it may be in spite of err.
	ready bool
	// reason and message describe the child. If it is not ready, err does.
	reason, message string
	err             error
	// next is when to come back, or zero.
	next time.Time
}

func (o outcome) record(status *v1alpha1.Status, generation int64) {
	ready := metav1.Condition{Type: conditionReady, Status: metav1.ConditionFalse, Reason: o.reason, Message: o.message, ObservedGeneration: generation}
	if o.ready {
		ready.Status = metav1.ConditionTrue
	}
	trouble := metav1.Condition{Status: metav1.ConditionTrue, ObservedGeneration: generation}
	if o.err != nil {
		p := asProblem(o.err)
		trouble.Type, trouble.Reason, trouble.Message = conditionReconciling, p.reason, clip(p.message)
		if p.stalled {
			trouble.Type = conditionStalled
		}
		// An error whose text differs each time would make each write of the
		// status set off the next.
		if old := meta.FindStatusCondition(status.Conditions, trouble.Type); old != nil && old.Reason == reasonAPIError && p.reason == reasonAPIError {
			trouble.Message = old.Message
		}
		if !o.ready {
			ready.Reason, ready.Message = trouble.Reason, trouble.Message
		}
	}

	status.ObservedGeneration = generation
	meta.SetStatusCondition(&status.Conditions, ready)
	for _, kind := range []string{conditionReconciling, conditionStalled} {
		if kind == trouble.Type {
			meta.SetStatusCondition(&status.Conditions, trouble)
		} else {
			meta.RemoveStatusCondition(&status.Conditions, kind)
		}
	}
}

// result says when to reconcile again, given the status that record left.
func (o outcome) result(status v1alpha1.Status) (reconcile.Result, error) {
	if reasonOf(o.err) == reasonAPIError {
		return reconcile.Result{}, o.err
	}
	// No watch shows a stranger's Secret going, or an unlabelled source coming.
	// Such things are mostly fixed soon or not for long, so look ever less often.
	if stall := meta.FindStatusCondition(status.Conditions, conditionStalled); stall != nil {
		wait := min(max(time.Since(stall.LastTransitionTime.Time)/2, minRecheck), maxRecheck)
		o.next = sooner(o.next, time.Now().Add(wait))
	}
	if o.next.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(time.Until(o.next), time.Millisecond)}, nil
}

// writeStatus applies change to object, and writes it only if that changes the
// object on the API server. The cached copy may predate the last write.
func writeStatus[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Client, live client.Reader, object P, change func(P)) error {
	changes := func(object P) (before P, changed bool) {
		before, _ = object.DeepCopyObject().(P)
		change(object)
		return before, !equality.Semantic.DeepEqual(before, object)
	}
	if _, changed := changes(object); !changed {
		return nil
	}
	current := P(new(T))
	if err := live.Get(ctx, client.ObjectKeyFromObject(object), current); err != nil || current.GetUID() != object.GetUID() {
		return client.IgnoreNotFound(err)
	}
	before, changed := changes(current)
	if !changed {
		return nil
	}
	if err := c.Status().Patch(ctx, current, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("cannot write the status: %w", err)
	}
	return nil
}

// clip keeps a message within what an Event may have.
func clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + "..."
}

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
