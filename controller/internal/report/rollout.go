package report

import (
	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/internal/telemetry"
)

// The reasons of the Events on the canary's Lease.
const (
	reasonRolloutStep      = "RolloutStep"
	reasonRolloutCompleted = "RolloutCompleted"
	reasonRolledBack       = "RolledBack"
	reasonRolloutEnded     = "RolloutEnded"
)

// RolloutEvents returns a function that takes each new view. While the instance leads the default
// environment, it raises an Event for each change of the rollout, whoever has made that.
func (r *Reporter) RolloutEvents() func(*decision.View) {
	var last rollout.Canary
	return func(view *decision.View) {
		c, _ := view.Rollout()
		changed := c.Number != last.Number || c.State != last.State || c.Percent != last.Percent
		acknowledged := last.State == rollout.RolledBack && c.State == rollout.Ended
		if last = c; !changed || acknowledged || !view.Leader() || !view.IsDefault() {
			return
		}
		eventType, reason := corev1.EventTypeNormal, ""
		switch c.State {
		case rollout.Trying:
			reason = reasonRolloutStep
		case rollout.Completed:
			reason = reasonRolloutCompleted
		case rollout.RolledBack:
			eventType, reason = corev1.EventTypeWarning, reasonRolledBack
		case rollout.Ended:
			reason = reasonRolloutEnded
		default:
			return
		}
		lease := telemetry.Object{APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Namespace: r.config.LeaseNamespace, Name: r.config.Operator + ".canary.envshard.dev"}
		r.events.Eventf(reference(lease), eventType, reason, "The canary %.900s.", c.Describe())
	}
}
