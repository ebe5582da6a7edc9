package cluster

import (
	"context"
	"strings"

	"envshard.dev/envshard/internal/unwell"
)

const stallEventLasts = 3 * unwell.StallRenewal

// A Stall is what an instance without a valid Lease says of itself in an Event.
type Stall struct{ Environment, Instance, Host, Message string }

// Stalls returns those of an operator that last. Whoever may not read the Events of its Lease namespace gets none.
func (c *Connection) Stalls(ctx context.Context, operator Operator) (stalls []Stall) {
	events, _ := c.listEvents(ctx, operator.LeaseNamespace, withReason(unwell.StallReason))
	for _, event := range events {
		name := strings.Split(event.InvolvedObject.Name, ".")
		if len(name) == 3 && name[0] == operator.Name && c.ServerTime().Sub(writtenAt(event)) < stallEventLasts {
			stalls = append(stalls, Stall{name[1], name[2], event.Source.Host, event.Message})
		}
	}
	return stalls
}
