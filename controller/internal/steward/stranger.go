package steward

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/sharding"
)

// Stranger looks for a sign that the instance was given the wrong Lease
// namespace. If there are claims, and all are from elsewhere, it reports one
// and returns a description of it.
func (in *Instance) Stranger(ctx context.Context) (string, error) {
	keys := &in.Config.Profile.Keys
	var report func() string
	for _, s := range in.Stewards {
		domestic := false
		err := s.list(ctx, keys.Holder, 100, func(object *metav1.PartialObjectMetadata) bool {
			claim, ok := sharding.ParseReference(object.Annotations[keys.Claim])
			if domestic = ok && claim.MadeIn(in.Config.LeaseNamespace); ok && !domestic && report == nil {
				report = func() string { return s.tellStranger(object, claim) }
			}
			return !domestic
		})
		if err != nil || domestic {
			return "", err
		}
	}
	if report == nil {
		return "", nil
	}
	return report(), nil
}

func (s *Steward) tellStranger(object client.Object, claim sharding.Reference) string {
	message := fmt.Sprintf("%s %s has the claim %q from an instance whose Lease namespace is not %s, so this instance takes nothing. "+
		`Give every instance the same --lease-namespace; if the others are gone for good, run "envshard release --all" with theirs`,
		s.GVK.Kind, client.ObjectKeyFromObject(object), claim, s.Config.LeaseNamespace)
	s.warn(s.identify(object), string(sharding.ForeignClaim), message)
	s.Recorder.Problem(string(sharding.ForeignClaim))
	return message
}
