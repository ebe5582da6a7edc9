package sharding_test

import (
	"fmt"

	"envshard.dev/envshard/sharding"
)

func ExampleParseRoute() {
	fmt.Println(sharding.ParseRoute(" Laptop , PROD, "))
	// Output: [laptop prod] <nil>
}

// With "byNamespace", all the objects of a namespace are in one partition, and so have one owner.
func ExamplePartitionOf() {
	fmt.Println(sharding.PartitionOf("apps", "ci", false) == sharding.PartitionOf("apps", "cd", false))
	fmt.Println(sharding.PartitionOf("apps", "ci", true) == sharding.PartitionOf("apps", "cd", true))
	// Output:
	// false
	// true
}
