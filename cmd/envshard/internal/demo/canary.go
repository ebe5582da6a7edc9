package demo

import (
	"cmp"
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

const next, canaryPercent = "next", "30"

func (s *stage) canary(ctx context.Context, courier string) error {
	if err := s.start(courier, &instance{name: next, environment: next}); err != nil {
		return err
	}
	defer s.kill(next)
	if err := s.await(ctx, s.balanced); err != nil {
		return err
	}
	start := time.Now()
	if _, err := s.envshard(ctx, 0, "canary", next, "--percent="+canaryPercent); err != nil {
		return err
	}
	var taken v1alpha1.TokenList
	if err := s.client.List(ctx, &taken, client.MatchingLabels{s.keys.Holder: next}); err != nil || len(taken.Items) == 0 {
		return cmp.Or(err, errors.New("the canary got no Token"))
	}
	out, err := s.expectWrites(ctx, start, "patch", "tokens", 2*len(taken.Items))
	if err != nil {
		return err
	}
	s.pause(ctx, lookPause)

	start = time.Now()
	if _, err := s.envshard(ctx, 0, "canary", next, "--abort"); err != nil {
		return err
	}
	back, err := s.expectWrites(ctx, start, "patch", "tokens", len(out))
	if err := cmp.Or(err, s.heldBy(prod, tokenCount)(ctx), s.delivered(ctx)); err != nil {
		return err
	}
	s.say("The canary took %d of %d Tokens, with %d writes. The abort had them back in prod after %.1f s, with %d more.",
		len(taken.Items), tokenCount, len(out), until(start, back), len(back))
	return nil
}
