package controller_test

import (
	"context"
	"fmt"

	"envshard.dev/envshard/controller"
)

func createBucket(context.Context) error {
	fmt.Println("The bucket is created.")
	return nil
}

func ExampleIsShadow() {
	shards := controller.Options{Operator: "guestbook", LeaseNamespace: "guestbook-system", AllowShadow: true}

	ensureBucket := func(ctx context.Context) error {
		if controller.IsShadow(ctx) {
			return nil // No proxy can make this a dry run.
		}
		return createBucket(ctx)
	}

	fmt.Println(shards.AllowShadow, ensureBucket(context.Background()))
	// Output:
	// The bucket is created.
	// true <nil>
}
