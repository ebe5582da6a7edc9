package demo

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
)

func (s *stage) war(ctx context.Context) error {
	// Nothing so far was a war, though three of the steps moved or repaired objects.
	wars, err := s.wars(ctx)
	if err := cmp.Or(err, expect("WriteWar Events with no rival", len(wars), 0)); err != nil {
		return err
	}
	config, err := s.cluster.User(rivalUser, sandbox.AdminGroup)
	if err != nil {
		return err
	}
	rival, err := client.New(config, client.Options{FieldOwner: rivalUser})
	if err != nil {
		return err
	}

	const forged = "forged"
	secret := &corev1.Secret{ObjectMeta: named(0)}
	overwrite := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"token":%q}}`, base64.StdEncoding.EncodeToString([]byte(forged))))
	start := time.Now()
	err = s.await(ctx, func(ctx context.Context) (err error) {
		if wars, err = s.wars(ctx); err != nil || len(wars) > 0 {
			return err
		}
		return cmp.Or(rival.Patch(ctx, secret, overwrite), expect("WriteWar Events", 0, 1))
	})
	if err != nil {
		return err
	}
	took, event := time.Since(start), wars[0]
	if event.InvolvedObject.Name != secret.Name || !strings.Contains(event.Message, rivalUser) {
		return fmt.Errorf("the Event on %s does not name the rival of %s: %s", event.InvolvedObject.Name, secret.Name, event.Message)
	}
	s.say("After %.1f s, %s %s had a %s Event, %s:", took.Seconds(), event.InvolvedObject.Kind, secret.Name, event.Type, event.Reason)
	s.say("%s", event.Message)
	// The page of an object shows only the writes that are made while it is open.
	for end := time.Now().Add(lookPause); s.page != nil && time.Now().Before(end); s.pause(ctx, time.Second) {
		if err := rival.Patch(ctx, secret, overwrite); err != nil {
			return err
		}
	}

	return s.await(ctx, func(ctx context.Context) error {
		err := s.client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
		if err == nil && string(secret.Data["token"]) == forged {
			err = fmt.Errorf("the rival has stopped, and Secret %s still has its value", secret.Name)
		}
		return err
	})
}

func (s *stage) wars(ctx context.Context) ([]corev1.Event, error) {
	var events corev1.EventList
	err := s.client.List(ctx, &events, client.MatchingFields{"reason": "WriteWar"})
	return events.Items, err
}
