package courier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// Why a token was left alive, as the metric labels it.
const (
	causeCredentialsGone = "credentials_gone"
	causeNoURL           = "no_revocation_url"
	causeNotAllowed      = "not_allowed"
	causeUnsupported     = "unsupported"
	causeGaveUp          = "gave_up"
	causeLost            = "token_lost"
)

// unrevocable is a failure to revoke that another try will not cure.
type unrevocable struct{ cause, message string }

func (u *unrevocable) Error() string { return u.message }

func hopeless(cause, format string, args ...any) error {
	return &unrevocable{cause, fmt.Sprintf(format, args...)}
}

// unrevoked tells people of the tokens that courier leaves alive.
type unrevoked struct {
	client          client.Client
	counter         metric.Int64Counter
	namespace, host string
}

func newUnrevoked(c client.Client, meters metric.MeterProvider, namespace string) (*unrevoked, error) {
	counter, err := meters.Meter(meterName).Int64Counter("courier.unrevoked_tokens",
		metric.WithDescription("OAuth2 tokens that should have been revoked and were not, by reason."))
	if err != nil {
		return nil, err
	}
	// A series that is born at 1 shows no increase.
	for _, cause := range []string{causeCredentialsGone, causeNoURL, causeNotAllowed, causeUnsupported, causeGaveUp, causeLost} {
		counter.Add(context.Background(), 0, metric.WithAttributes(attribute.String("reason", cause)))
	}
	host, _ := os.Hostname() // it is only for people
	return &unrevoked{client: c, counter: counter, namespace: namespace, host: cmp.Or(host, managedBy)}, nil
}

// report logs, counts and raises an Event. A zero expiry is an unknown one.
func (u *unrevoked) report(ctx context.Context, token *v1alpha1.Token, expiry time.Time, err error) {
	cause := causeGaveUp
	if final, ok := errors.AsType[*unrevocable](err); ok {
		cause = final.cause
	}
	until := "an unknown time"
	if !expiry.IsZero() {
		until = expiry.UTC().Format(time.RFC3339)
	}
	logger := log.FromContext(ctx)
	logger.Error(err, "A token was not revoked", "reason", cause, "validUntil", until)
	u.counter.Add(ctx, 1, metric.WithAttributes(attribute.String("reason", cause)))

	// The Event goes to the Lease namespace, since a terminating one takes none.
	// It is written here and now, because a recorder would file it beside the
	// Token and drop it in a burst.
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, GenerateName: "unrevoked-token-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "Token", Namespace: token.Namespace, Name: token.Name, UID: token.UID,
		},
		Type:    corev1.EventTypeWarning,
		Reason:  "TokenNotRevoked",
		Message: clip(fmt.Sprintf("A token of %s/%s was not revoked and stays valid until %s: %v", token.Namespace, token.Name, until, err)),
		// Only an Event with these four may be about an object in another namespace.
		EventTime:           metav1.NowMicro(),
		Action:              "Revoke",
		ReportingController: managedBy,
		ReportingInstance:   u.host,
	}
	// The fact stands even if the reconcile has lost its right to write.
	detached, cancel := detach(ctx)
	defer cancel()
	if err := u.client.Create(detached, event); err != nil {
		logger.Error(err, "Cannot raise the Event for a token that was not revoked")
	}
}
