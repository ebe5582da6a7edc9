package engine

import (
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// applyPause turns the verdict Reconcile into StartQuarantine or EndPause, if either is due.
// Otherwise it adds the pause that holds, if one does.
func (o *Object) applyPause(v decision.Verdict, object decision.Object, locked fence.Locked, now lease.Instant) decision.Verdict {
	view, wall := locked.View(), time.Unix(0, int64(now.Wall)).UTC()
	p, paused := object.Keys.PauseOf(object.Meta, view.Self())
	switch guilty := locked.Guilty(); {
	case guilty && paused:
		locked.Quarantined(now)
	case guilty:
		const reason = "instances crashed while they reconciled it"
		v.Pause = &format.Pause{By: view.Self() + "/" + view.Identity(), Reason: reason, Since: wall.Truncate(time.Second), Quarantine: o.kind.quarantineOf(object)}
		return v.With(decision.StartQuarantine, reason)
	}
	switch {
	case !paused:
	case p.IsQuarantine() && p.Quarantine != o.kind.quarantineOf(object):
		return v.With(decision.EndPause, "it was edited in quarantine, or another version runs")
	case p.Over(wall):
		// It was the longest of the people's pauses, but a quarantine below it goes on.
		if rest := format.ParsePauses(object.Meta.GetAnnotations()[object.Keys.Pause()]).At(wall); len(rest) > 0 {
			v.Pause = &rest[0]
		}
		return v.With(decision.EndPause, "its pause has run out")
	default:
		v.Pause = new(p)
	}
	return v
}

// quarantineOf returns the quarantine that would hold for an object as it is now, in this build.
func (k *Kind) quarantineOf(object decision.Object) format.Quarantine {
	config := k.Config
	return format.Quarantine{Environment: config.Environment, Version: format.BuildName(config.Version, config.Build), Content: format.ContentOf(object.Meta, object.Keys)}
}
