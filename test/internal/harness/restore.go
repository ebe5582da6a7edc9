package harness

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Snapshot copies etcd's data. restore stops the control plane for the time given, and
// starts it from that copy. With a bump it first raises etcd's revision by so much, and
// compacts it, as "etcdutl snapshot restore --bump-revision --mark-compacted" does.
func (c *Cluster) Snapshot(t testing.TB) (restore func(outage time.Duration, bump int)) {
	t.Helper()
	data, backup := c.Path("etcd"), filepath.Join(t.TempDir(), "etcd")
	Must(t, c.Etcd.Pause())
	Must(t, os.CopyFS(backup, os.DirFS(data)))
	Must(t, c.Etcd.Resume())
	return func(outage time.Duration, bump int) {
		t.Helper()
		c.APIServer.Stop()
		c.Etcd.Stop()
		back := time.After(outage)
		Must(t, os.RemoveAll(data))
		Must(t, os.CopyFS(data, os.DirFS(backup)))
		Must(t, os.Chmod(data, 0o700))
		Must(t, c.Etcd.Start(t.Context()))
		for range bump {
			response, err := http.Post(c.EtcdURL()+"/v3/kv/put", "application/json", strings.NewReader(`{"key":"YnVtcA=="}`))
			Must(t, err)
			Must(t, response.Body.Close())
		}
		if bump > 0 {
			Must(t, c.Compact(t.Context()))
		}
		<-back
		Must(t, c.APIServer.Start(t.Context()))
	}
}
