package demo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
)

const (
	tokenCount, movedCount = 30, 5
	laptopRoute            = laptop + "," + prod
	idlePeriod             = 5 * time.Second
)

// named returns the metadata of the nth Token, and of its Secret.
func named(n int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("token-%02d", n)}
}

func (s *stage) createTokens(ctx context.Context) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "builder", Labels: map[string]string{v1alpha1.AllowLabel: "true"},
	}}
	err := s.client.Create(ctx, account)
	for n := 0; n < tokenCount && err == nil; n++ {
		err = s.client.Create(ctx, &v1alpha1.Token{
			ObjectMeta: named(n),
			Spec:       v1alpha1.TokenSpec{ServiceAccount: &v1alpha1.ServiceAccountSource{Name: account.Name}},
		})
	}
	return err
}

func (s *stage) share(ctx context.Context) error {
	start := time.Now()
	if err := s.createTokens(ctx); err != nil {
		return err
	}
	if err := s.await(ctx, s.delivered); err != nil {
		return err
	}
	partitions, err := s.partitions(ctx)
	if err != nil {
		return err
	}
	owners, err := s.owners(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(s.out, "   PROCESS   ENVIRONMENT   PARTITIONS   TOKENS")
	for _, i := range s.instances {
		fmt.Fprintf(s.out, "   %-9s %-13s %-12d %d\n", i.name, i.environment, partitions[i.name].Len(), countOwned(owners, i.name))
	}

	claims, err := s.expectWrites(ctx, start, "patch", "tokens", tokenCount)
	if err != nil {
		return err
	}
	deliveries, err := s.writes(start, "", "secrets")
	if err != nil {
		return err
	}
	secrets, err := s.secrets(ctx)
	if err != nil {
		return err
	}
	valid, err := s.accepted(ctx, secrets)
	if err := cmp.Or(err, expect("valid tokens", valid, tokenCount), writtenByOwners(slices.Concat(claims, deliveries), owners)); err != nil {
		return err
	}
	s.say("%d writes claimed them. Each has one owner, and %d have a valid token.", len(claims), valid)
	return nil
}

func (s *stage) move(ctx context.Context) error {
	start := time.Now()
	route := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, s.keys.Route, laptopRoute))
	for n := range movedCount {
		if err := s.client.Patch(ctx, &v1alpha1.Token{ObjectMeta: named(n)}, route); err != nil {
			return err
		}
	}
	if err := s.await(ctx, s.heldBy(laptop, movedCount)); err != nil {
		return err
	}
	writes, err := s.expectWrites(ctx, start, "patch", "tokens", 2*movedCount)
	if err != nil {
		return err
	}
	s.say("The laptop had them after %.2f s and %d writes: a release and a claim each.", until(start, writes), len(writes))
	return nil
}

func (s *stage) idle(ctx context.Context) error {
	start := time.Now()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(idlePeriod):
	}
	// A refused write counts here: it would be a war too.
	writes, err := s.cluster.Audit(sandbox.Filter{Since: start, Where: byCourier})
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(writes), func(r sandbox.Request) bool {
		// Events about the move are sent in the background, and can be late.
		return r.Resource == "leases" || r.Resource == "events"
	})
	if len(others) > 0 {
		return fmt.Errorf("%d writes were made while nothing changed. The first: %s", len(others), others[0])
	}
	renewals, err := s.writes(start, "update", "leases")
	if err != nil {
		return err
	}
	s.say("%d writes to Tokens and Secrets, and %d Lease renewals.", len(others), len(renewals))
	return nil
}

func (s *stage) deleteAll(ctx context.Context) error {
	owners, err := s.owners(ctx)
	if err != nil {
		return err
	}
	secrets, err := s.secrets(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := s.client.DeleteAllOf(ctx, &v1alpha1.Token{}, client.InNamespace(namespace)); err != nil {
		return err
	}
	var left []v1alpha1.Token
	var valid int
	err = s.await(ctx, func(ctx context.Context) (err error) {
		if left, err = s.tokens(ctx); err != nil || len(left) > 0 {
			return cmp.Or(err, expect("Tokens left", len(left), 0))
		}
		valid, err = s.accepted(ctx, secrets)
		return cmp.Or(err, expect("tokens still valid", valid, 0))
	})
	if err != nil {
		return err
	}
	// No garbage collector runs here, so only a cleanup can have deleted a Secret.
	cleanups, err := s.expectWrites(ctx, start, "delete", "secrets", tokenCount)
	if err := cmp.Or(err, writtenByOwners(cleanups, owners)); err != nil {
		return err
	}
	s.say("%d cleanups, each by the owner. %d Tokens are left, and %d tokens still valid.", len(cleanups), len(left), valid)
	return nil
}
