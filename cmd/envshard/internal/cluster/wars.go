package cluster

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// warSilence is how long a war counts after its last Event. An operator repeats
// that every five minutes, and one that crashed will never say that it ended.
const warSilence = 6 * time.Minute

// A War is an object on which somebody keeps undoing an operator's writes.
type War struct {
	Object corev1.ObjectReference
	// Message names the field and the rival.
	Message string
	// Operator is the one that reported it.
	Operator string
}

// Wars returns those that have not ended, in one namespace or all.
func (c *Connection) Wars(ctx context.Context, namespace string) ([]War, error) {
	begun, err := c.listEvents(ctx, namespace, withReason("WriteWar"))
	if len(begun) == 0 {
		return nil, err
	}
	ended, err := c.listEvents(ctx, namespace, withReason("WriteWarEnded"))
	if err != nil {
		return nil, err
	}
	type front struct {
		uid    types.UID
		source string
	}
	endedAt := map[front]time.Time{}
	for _, event := range ended {
		if f := (front{event.InvolvedObject.UID, event.Source.Component}); writtenAt(event).After(endedAt[f]) {
			endedAt[f] = writtenAt(event)
		}
	}
	var wars []War
	listed := map[War]bool{}
	for _, event := range begun {
		war, at := War{event.InvolvedObject, event.Message, event.Source.Component}, writtenAt(event)
		war.Object.ResourceVersion = ""
		if at.After(endedAt[front{war.Object.UID, war.Operator}]) && c.ServerTime().Sub(at) < warSilence && !listed[war] {
			wars, listed[war] = append(wars, war), true
		}
	}
	return wars, nil
}

// writtenAt goes by the server's clock: an Event's own timestamps are from its
// reporter's, which can be anywhere.
func writtenAt(event corev1.Event) time.Time {
	at := event.CreationTimestamp.Time
	for _, entry := range event.ManagedFields {
		if entry.Time != nil && entry.Time.After(at) {
			at = entry.Time.Time
		}
	}
	return at
}

func withReason(reason string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "reason=" + reason}
}

func (c *Connection) listEvents(ctx context.Context, namespace string, options metav1.ListOptions) (events []corev1.Event, _ error) {
	options.Limit = pageSize
	for more := true; more; more = options.Continue != "" {
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		page, err := c.events.Events(namespace).List(ctx, options)
		cancel()
		if err != nil {
			return nil, Failure("list Events", err)
		}
		events, options.Continue = append(events, page.Items...), page.Continue
	}
	return events, nil
}
