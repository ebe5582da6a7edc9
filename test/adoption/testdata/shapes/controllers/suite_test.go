package controllers_test

import (
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"example.com/operator/controllers"
	"example.com/operator/testenv"
)

func TestSetupWithAHelper(t *testing.T) { t.Log(controllers.Setup(testenv.Manager(t))) }

func TestSetup(t *testing.T) {
	if mgr, err := manager.New(&rest.Config{}, manager.Options{}); err == nil {
		t.Log(controllers.Setup(mgr))
	}
}
