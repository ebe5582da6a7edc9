// Package adoption tests that what existing operators do still works under
// envshard, on a real API server. ENVSHARD_CACHE chooses the cache mode.
package adoption

import (
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

var cluster harness.Cluster

func TestMain(m *testing.M) { cluster.Main(m, harness.Options{}) }
