package steward

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/sharding"
)

// write sends the patch of a Claim, Repair, Release or Unlabel.
func (v visit) write(ctx context.Context, object client.Object, o sharding.Object, verdict sharding.Verdict, view *sharding.View) (outcome, error) {
	custody := v.entry.custody
	ran, err := v.entry.repair(ofTheObject, func() error {
		ctx, span := v.beginWrite(ctx, object, verdict)
		// Labels give no rights, and an Unlabel's partition may be another's.
		if verdict.Action != sharding.Unlabel {
			ctx = custody.Errand(view).Bind(ctx)
		}
		written, err := v.patch(ctx, object, patchFor(verdict.Action, o, view))
		if outrun(err) {
			if o.Meta, err = v.untransformed(ctx, object, err); err == nil {
				written, err = v.patch(ctx, object, patchFor(verdict.Action, o, view))
			}
		}
		span.End(err)
		if err != nil {
			return err
		}
		if verdict.Action == sharding.Claim {
			v.take(written)
		}
		custody.Saw(verdict.Action, written.GetResourceVersion(), v.Clock())
		return nil
	})
	if !ran {
		return outcome{sharding.Wait, verdict.Problem}, nil
	}
	return outcome{}, err
}

func patchFor(action sharding.Action, o sharding.Object, view *sharding.View) sharding.Patch {
	switch action {
	case sharding.Unlabel:
		return sharding.UnlabelPatch(o)
	case sharding.Release:
		return sharding.ReleasePatch(o)
	default:
		return sharding.ClaimPatch(o, view)
	}
}

// untransformed returns the object as the server has it, if a patch failed
// because the cache's Transform had changed it. Otherwise it returns the failure.
func (v visit) untransformed(ctx context.Context, cached client.Object, failure error) (metav1.Object, error) {
	live, _ := v.read(ctx, v.entry.key)
	switch {
	case live == nil || live.GetResourceVersion() != cached.GetResourceVersion():
		return nil, failure
	case !v.sameOwnership(cached, live):
		return nil, errTransformed
	default:
		return live, nil
	}
}
