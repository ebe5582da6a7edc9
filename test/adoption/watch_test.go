package adoption

import (
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
)

func TestWatchShowsAFollowerMoveWithItsRoot(t *testing.T) {
	o := newOperator(t)
	o.shards.LeaseDuration = 20 * time.Second
	o.setup = o.setupFamily
	o.start("prod")
	o.start("laptop")
	parent := o.create("parent", nil)
	o.Await(parent, "prod")
	o.child("child", parent)

	watch := harness.Spawn(t, "watch", cluster.Command(t, cluster.Config(), cluster.Build(t, harness.Envshard),
		"watch", "secret/child", "--children=none", "--request-timeout=1m", "-n="+o.name, "--operator="+o.name))
	watch.AwaitLog("owner: prod")
	o.Route(parent, "laptop")
	watch.AwaitLog("route: to laptop")
	watch.AwaitLog("owner: laptop")
}
