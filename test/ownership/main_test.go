// Package ownership tests who owns an object, and what becomes of it, with
// several instances in one process and a real API server. ENVSHARD_CACHE
// chooses the cache mode.
package ownership

import (
	"io/fs"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/test/internal/harness"
)

var cluster harness.Cluster

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	cluster.Main(m, harness.Options{CRDs: []fs.FS{os.DirFS("testdata")}})
}
