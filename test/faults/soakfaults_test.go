package faults

import (
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// A harm is a kind of fault, done to one process or to what all of them share.
type harm struct {
	name   string
	weight int
	do     func(*replica)
}

func (s *soak) harms() []harm {
	ctx, api := s.t.Context(), s.cluster.APIServer
	must := func(err error) { harness.Must(s.t, err) }
	spoil := func(fault proxy.Fault) func(*replica) {
		return func(r *replica) { s.after(r.Inject(fault)) }
	}
	delay := s.between(soakLease/20, soakLease*3/4)
	return []harm{
		{"kill -9", 6, func(r *replica) { r.kill(); s.replace(r) }},
		{"SIGTERM", 6, func(r *replica) { r.terminate(); s.replace(r) }},
		{"SIGSTOP", 10, func(r *replica) {
			thaw := r.freeze()
			s.held[r] = true
			s.after(func() { thaw(); delete(s.held, r) })
		}},
		{"Lease traffic cut", 6, spoil(proxy.Fault{Traffic: proxy.Leases, Cut: true})},
		{"all traffic cut", 4, spoil(proxy.Fault{Traffic: proxy.Everything, Cut: true})},
		{"Lease traffic delayed", 4, spoil(proxy.Fault{Traffic: proxy.Leases, Delay: delay})},
		{"object traffic delayed", 4, spoil(proxy.Fault{Traffic: proxy.Objects, Delay: delay})},
		{"all watches frozen", 4, spoil(proxy.Fault{Traffic: proxy.Everything, FreezeWatches: true})},
		{"object watches frozen", 4, spoil(proxy.Fault{Traffic: proxy.Objects, FreezeWatches: true})},
		{"replies lost", 4, spoil(proxy.Fault{Traffic: proxy.Everything, LoseReplies: true})},
		{"connections broken", 2, (*replica).Disconnect},
		{"a Lease deleted", 3, func(*replica) {
			if leases := s.leases(); len(leases) > 0 {
				must(client.IgnoreNotFound(s.cluster.Client.Delete(ctx, new(pick(s, leases)))))
			}
		}},
		{"all Leases deleted", 1, func(*replica) { s.deleteAllLeases() }},
		{"compaction", 2, func(*replica) { must(s.cluster.Compact(ctx)) }},
		{"API server paused", 2, func(*replica) {
			must(api.Pause())
			time.Sleep(s.between(time.Second, 3*soakLease))
			must(api.Resume())
		}},
		{"API server restarted", 1, func(*replica) { must(api.Restart(ctx)) }},
		{"etcd restarted", 1, func(*replica) {
			s.cluster.Etcd.Stop()
			must(s.startEtcd())
		}},
	}
}

// inject does one harm, if there is a process to take it.
func (s *soak) inject() {
	targets := slices.DeleteFunc(s.running(""), func(r *replica) bool { return s.held[r] })
	if len(targets) == 0 {
		return
	}
	var weighted []harm
	for _, h := range s.harms() {
		weighted = append(weighted, slices.Repeat([]harm{h}, h.weight)...)
	}
	h, target := pick(s, weighted), pick(s, targets)
	s.t.Logf("%s %s (%s)", time.Now().Format("15:04:05.000"), h.name, target.name)
	s.tally[h.name]++
	h.do(target)
}

func (s *soak) replace(r *replica) {
	s.after(func() { s.staff(r.environment, len(s.running(r.environment))+1) })
}
