package cluster

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// A Warning names what an operator has said of an object in Events.
type Warning struct {
	Operator, Reason string
	Object           types.UID
}

// Warnings returns the latest message of each, for some reasons, in one namespace or all.
func (c *Connection) Warnings(ctx context.Context, namespace string, reasons ...string) (map[Warning]string, error) {
	messages, times := map[Warning]string{}, map[Warning]time.Time{}
	for _, reason := range reasons {
		events, err := c.listEvents(ctx, namespace, withReason(reason))
		if err != nil {
			return messages, err
		}
		for _, event := range events {
			if w := (Warning{event.Source.Component, reason, event.InvolvedObject.UID}); !writtenAt(event).Before(times[w]) {
				messages[w], times[w] = event.Message, writtenAt(event)
			}
		}
	}
	return messages, nil
}
