package decision_test

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A tool asks what each environment would do about an object.
func Example() {
	// In a program, the events come from leaseclient.Client.Watch.
	now := lease.SystemClock()()
	leases := roster.New("courier", "courier-system", format.MaxLeaseDuration)
	leases.Observe(lease.Event{Type: lease.Listed, Records: []lease.Record{
		{Name: "courier.prod.a", Version: "1", Holder: "a", Data: `{"format":1,"role":"working"}`},
	}}, now)

	profile := format.Profile{DefaultEnvironment: "prod", Keys: format.DefaultKeys("courier")}
	object := decision.Object{
		Meta:      &metav1.ObjectMeta{Annotations: map[string]string{profile.Keys.Route: "laptop,prod"}},
		Partition: format.PartitionOf("apps", "ci", false),
		Keys:      &profile.Keys,
	}
	for _, environment := range []string{"laptop", "prod"} {
		verdict := decision.Decide(object, decision.NewView(leases, environment, profile, now), now)
		fmt.Printf("%s: %s (%s)\n", environment, verdict.Action, verdict.Reason)
	}
	// Output:
	// laptop: ignore (it is routed elsewhere)
	// prod: claim (it is routed here, and nobody has it)
}
