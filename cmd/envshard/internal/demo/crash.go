package demo

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
)

// killReplica deletes the Secrets to give every Token work, and so show which ones wait.
func (s *stage) killReplica(ctx context.Context) error {
	before, err := s.owners(ctx)
	if err != nil {
		return err
	}
	victim := before[named(tokenCount-1).Name] // So that it has at least one Token.
	start := time.Now()
	s.kill(victim)
	if err := s.client.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(namespace)); err != nil {
		return err
	}
	if err := s.await(ctx, s.balanced); err != nil {
		return err
	}
	if err := s.await(ctx, s.delivered); err != nil {
		return err
	}
	after, err := s.owners(ctx)
	if err != nil {
		return err
	}
	repairs, err := s.expectWrites(ctx, start, "create", "secrets", tokenCount)
	if err != nil {
		return err
	}
	var kept, moved []sandbox.Request
	for _, repair := range repairs {
		if before[repair.Name] == victim {
			moved = append(moved, repair)
		} else {
			kept = append(kept, repair)
		}
	}
	claims, err := s.expectWrites(ctx, start, "patch", "tokens", 0)
	if err := cmp.Or(err, writtenByOwners(kept, before), writtenByOwners(moved, after)); err != nil {
		return err
	}
	s.say("%d Secrets were back after %.1f s. The %d of the dead replica waited out its %s Lease, and were back after %.1f s. Its partitions moved with %d writes to Tokens.",
		len(kept), until(start, kept), len(moved), leaseDuration, until(start, moved), len(claims))
	return nil
}

func (s *stage) killLaptop(ctx context.Context) error {
	start := time.Now()
	s.kill(laptop)
	if err := s.await(ctx, s.heldBy(prod, tokenCount)); err != nil {
		return err
	}
	owners, err := s.owners(ctx)
	if err != nil {
		return err
	}
	claims, err := s.expectWrites(ctx, start, "patch", "tokens", movedCount)
	if err := cmp.Or(err, writtenByOwners(claims, owners)); err != nil {
		return err
	}
	s.say("Its Tokens fell back to prod after %.1f s, with %d writes: one claim each.", until(start, claims), len(claims))
	return nil
}
