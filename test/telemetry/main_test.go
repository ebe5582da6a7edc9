// Package telemetry tests traces, metrics and the write-war detector against a real API server.
package telemetry

import (
	"io/fs"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

var cluster harness.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, harness.Options{CRDs: []fs.FS{deploy.CRDs()}, AddToScheme: []func(*runtime.Scheme) error{v1alpha1.AddToScheme}})
}
