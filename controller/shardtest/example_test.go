package shardtest_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/shardtest"
)

// These come from your test and its suite.
var (
	t                *testing.T
	config           *rest.Config
	setupWithManager func(manager.Manager) error
	created          *corev1.ConfigMap
)

func Example() {
	operator := shardtest.New(t, config, shardtest.Options{Setup: setupWithManager})
	operator.Start("prod")
	stopLaptop := operator.Start("laptop")

	operator.Await(created, "prod")
	operator.Route(created, "laptop,prod")
	operator.Await(created, "laptop")
	stopLaptop()
	operator.Await(created, "prod")

	if by := operator.ReconciledBy(created); !slices.Equal(by, []string{"prod", "laptop", "prod"}) {
		t.Errorf("it was reconciled by %v", by)
	}
}
