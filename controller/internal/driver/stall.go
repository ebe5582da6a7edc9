package driver

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	reasonStalled = "InstanceStalled"
	// stallEventEvery is fixed, since "envshard status" believes an Event only while it is fresh.
	stallEventEvery = 10 * time.Second
)

// announceStall keeps an Event up to date while the instance is stalled and has no valid Lease in which to say so.
// It writes the Event itself, because a recorder would soon take the repeats for spam.
func (in *Instance) announceStall(ctx context.Context) {
	repeat(ctx, nil, stallEventEvery, func(ctx context.Context) {
		stall, id, config := in.Member.Stall(), in.Member.View().Identity(), &in.Config
		if stall.Reason == "" || id == "" || in.Member.Margin(in.Clock()) > 0 {
			return
		}
		name := config.Operator + "." + config.Environment + "." + id
		event := &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: config.LeaseNamespace, Name: name + ".stalled"},
			InvolvedObject: corev1.ObjectReference{APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Namespace: config.LeaseNamespace, Name: name},
			Source:         corev1.EventSource{Component: config.Operator, Host: config.Host},
			Type:           corev1.EventTypeWarning, Reason: reasonStalled, Message: stall.Message, LastTimestamp: metav1.Now(),
		}
		// The log has the stall already, and whatever causes it may well fail these writes too.
		if err := in.Live.Patch(ctx, event.DeepCopy(), client.Merge); apierrors.IsNotFound(err) {
			_ = in.Live.Create(ctx, event)
		}
	})
}
