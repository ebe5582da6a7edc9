package testenv

import (
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

func Manager(t *testing.T) manager.Manager {
	mgr, err := manager.New(&rest.Config{}, manager.Options{})
	if err != nil {
		t.Skip(err)
	}
	return mgr
}
