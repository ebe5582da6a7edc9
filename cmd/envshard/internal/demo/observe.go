package demo

import (
	"cmp"
	"context"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
)

// rivalUser is the user, and the field manager, that starts the write war.
const rivalUser = "rival"

func (s *stage) tokens(ctx context.Context) ([]v1alpha1.Token, error) {
	var list v1alpha1.TokenList
	err := s.client.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}

func (s *stage) secrets(ctx context.Context) ([]corev1.Secret, error) {
	var list corev1.SecretList
	err := s.client.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}

// delivered checks that every Token is Ready, and that its Secret has a token.
func (s *stage) delivered(ctx context.Context) error {
	tokens, err := s.tokens(ctx)
	if err != nil {
		return err
	}
	secrets, err := s.secrets(ctx)
	if err != nil {
		return err
	}
	tokens = slices.DeleteFunc(tokens, func(t v1alpha1.Token) bool { return !meta.IsStatusConditionTrue(t.Status.Conditions, "Ready") })
	secrets = slices.DeleteFunc(secrets, func(s corev1.Secret) bool { return len(s.Data["token"]) == 0 })
	return cmp.Or(expect("Ready Tokens", len(tokens), tokenCount), expect("Secrets with a token", len(secrets), tokenCount))
}

// heldBy returns a check that an environment has claimed so many Tokens.
func (s *stage) heldBy(environment string, want int) func(context.Context) error {
	return func(ctx context.Context) error {
		var list v1alpha1.TokenList
		err := s.client.List(ctx, &list, client.MatchingLabels{s.keys.Holder: environment})
		return cmp.Or(err, expect("Tokens claimed by "+environment, len(list.Items), want))
	}
}

// accepted returns how many of the Secrets have a token that the API server accepts.
func (s *stage) accepted(ctx context.Context, secrets []corev1.Secret) (count int, err error) {
	for _, secret := range secrets {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(secret.Data["token"])}}
		if err := s.client.Create(ctx, review); err != nil {
			return 0, err
		}
		if review.Status.Authenticated {
			count++
		}
	}
	return count, nil
}

// writes returns the writes that courier made since a time, from the audit log.
// An empty verb or resource matches all.
func (s *stage) writes(since time.Time, verb, resource string) ([]sandbox.Request, error) {
	return s.cluster.Audit(sandbox.Filter{Since: since, Verb: verb, Resource: resource, Succeeded: true, Where: byCourier})
}

func byCourier(r sandbox.Request) bool {
	return !slices.Contains([]string{sandbox.AdminUser, rivalUser, cliUser}, r.User)
}

// expectWrites checks the number of writes. It waits for them, since the audit
// log can be a moment behind what a read shows.
func (s *stage) expectWrites(ctx context.Context, since time.Time, verb, resource string, want int) (writes []sandbox.Request, err error) {
	check := func() error { return expect("writes to "+resource+" ("+verb+")", len(writes), want) }
	err = s.await(ctx, func(context.Context) (err error) {
		if writes, err = s.writes(since, verb, resource); err != nil || len(writes) > want {
			return err
		}
		return check()
	})
	return writes, cmp.Or(err, check())
}

// until returns the seconds from a time to the end of the last of some writes.
func until(since time.Time, writes []sandbox.Request) (seconds float64) {
	for _, write := range writes {
		seconds = max(seconds, write.Completed.Sub(since).Seconds())
	}
	return seconds
}
