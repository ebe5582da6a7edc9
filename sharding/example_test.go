package sharding_test

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// A tool asks what each environment would do about an object.
func Example() {
	// In a program, the events come from lease.Client.Watch.
	now := lease.SystemClock()()
	roster := sharding.NewRoster("courier", "courier-system", sharding.MaxLeaseDuration)
	roster.Observe(lease.Event{Type: lease.Listed, Records: []lease.Record{
		{Name: "courier.prod.a", Version: "1", Holder: "a", Data: `{"format":1,"role":"working"}`},
	}}, now)

	profile := sharding.Profile{DefaultEnvironment: "prod", Keys: sharding.DefaultKeys("courier")}
	object := sharding.Object{
		Meta:      &metav1.ObjectMeta{Annotations: map[string]string{profile.Keys.Route: "laptop,prod"}},
		Partition: sharding.PartitionOf("apps", "ci", false),
		Keys:      &profile.Keys,
	}
	for _, environment := range []string{"laptop", "prod"} {
		verdict := sharding.Decide(object, roster.View(environment, profile, now), now)
		fmt.Printf("%s: %s (%s)\n", environment, verdict.Action, verdict.Reason)
	}
	// Output:
	// laptop: ignore (it is routed elsewhere)
	// prod: claim (it is routed here, and nobody has it)
}

func ExampleParseRoute() {
	fmt.Println(sharding.ParseRoute(" Laptop , PROD, "))
	// Output: [laptop prod] <nil>
}
