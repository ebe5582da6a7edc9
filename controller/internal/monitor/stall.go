package monitor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/internal/unwell"
)

// announceStall keeps an Event up to date while the instance is stalled and has no valid Lease in which to say so.
// It writes the Event itself, because a recorder would soon take the repeats for spam.
func (m *Monitor) announceStall(ctx context.Context) {
	concurrent.Repeat(ctx, nil, unwell.StallRenewal, func(ctx context.Context) {
		stall, id, config := m.deps.Member.Stall(), m.deps.Member.View().Identity(), m.deps.Config
		if stall.Reason == "" || id == "" || m.deps.Member.Fence().Margin(m.deps.Clock()) > 0 {
			return
		}
		name := config.Operator + "." + config.Environment + "." + id
		event := &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: config.LeaseNamespace, Name: name + ".stalled"},
			InvolvedObject: corev1.ObjectReference{APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Namespace: config.LeaseNamespace, Name: name},
			Source:         corev1.EventSource{Component: config.Operator, Host: config.Host},
			Type:           corev1.EventTypeWarning, Reason: unwell.StallReason, Message: stall.Message, LastTimestamp: metav1.Now(),
		}
		// The log has the stall already, and whatever causes it may well fail these writes too.
		if err := m.deps.Live.Patch(ctx, event.DeepCopy(), client.Merge); apierrors.IsNotFound(err) {
			_ = m.deps.Live.Create(ctx, event)
		}
	})
}
