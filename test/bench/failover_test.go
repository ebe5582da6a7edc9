package bench

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
)

// samples has one sample for each engine.
type samples map[replica.Engine]report.Sample

func (s samples) add(engine replica.Engine, value float64) { s[engine] = append(s[engine], value) }

func (b *bench) compare(measure, unit string, s samples, target *report.Target) {
	b.report.Add(measure, unit, s[replica.Election], s[replica.Envshard], target)
}

func bothEngines() []replica.Engine { return []replica.Engine{replica.Election, replica.Envshard} }

// failover ends the leader of three replicas, and returns the seconds until
// peers had reconciled the first of its objects, and the last.
func (f *fleet) failover(end func(*process)) (first, last float64) {
	owners, leader := f.owners(), f.dropOldest()
	leader.awaitRenewal()
	at := time.Now()
	end(leader)
	var waits []float64
	for number := range f.count {
		if f.config.Engine != replica.Envshard || owners[f.partition(number)] == leader.config.Name {
			waits = append(waits, f.waitFor(number, at, func(a announcement) bool { return a.process != leader.config.Name }).Seconds())
		}
	}
	return slices.Min(waits), slices.Max(waits)
}

func (b *bench) draw(signal string, s samples, engines []replica.Engine) {
	for _, engine := range engines {
		b.report.Failover = append(b.report.Failover, report.Bar{Name: signal + ", " + string(engine), Ours: engine == replica.Envshard, Sample: s[engine]})
	}
}

func (b *bench) sigterm(t *testing.T) {
	engines := []replica.Engine{replica.Election, replica.Releasing, replica.Envshard}
	firsts, lasts := samples{}, samples{}
	b.eachRound(t, func() {
		for _, engine := range engines {
			f := b.fleet(t, b.objects, replica.Config{Engine: engine, Announce: true}).grow(3)
			first, last := f.failover((*process).terminate)
			firsts.add(engine, first)
			lasts.add(engine, last)
			f.stop()
		}
	})
	b.compare("SIGTERM until a peer reconciles", "s", firsts, report.AtMostTimes(1.0/50))
	b.report.Add("the same, against ReleaseOnCancel", "s", firsts[replica.Releasing], firsts[replica.Envshard], report.AtMostTimes(1))
	b.compare("SIGTERM until peers have reconciled all it had", "s", lasts, nil)
	b.draw("SIGTERM", firsts, engines)
}

func (b *bench) kill(t *testing.T) {
	const leaseSeconds, probes = 10, 100
	firsts, lasts, waiting := samples{}, samples{}, samples{}
	var bystanders report.Sample
	b.eachRound(t, func() {
		for _, engine := range bothEngines() {
			f := b.fleet(t, b.objects, replica.Config{Engine: engine, Announce: true}).grow(3)
			owners, victim := f.owners(), f.replicas[0].config.Name
			var changes []change
			first, last := f.failover(func(p *process) {
				p.Kill()
				for number := range probes {
					changes = append(changes, f.mustChange(number))
				}
			})
			waited, needlessly := 0.0, 0.0
			for _, c := range changes {
				if f.wait(c) > time.Second {
					if waited++; owners[f.partition(c.number)] != victim {
						needlessly++
					}
				}
			}
			firsts.add(engine, first)
			lasts.add(engine, last)
			waiting.add(engine, 100*waited/probes)
			if engine == replica.Envshard {
				bystanders.Add(needlessly)
			}
			f.stop()
		}
	})
	b.compare("kill -9 until a peer reconciles", "s", firsts, report.AtMost(leaseSeconds*1.05))
	b.compare("kill -9 until peers have reconciled all it had", "s", lasts, nil)
	b.compare("changes just after kill -9 that wait over 1 s", "%", waiting, nil)
	b.report.Add("those of them outside the dead replica's share", "changes", nil, bystanders, report.AtMost(0))
	b.draw("kill -9", firsts, bothEngines())
}

// rolling replaces three replicas as a Deployment with maxSurge 1 does, the
// leader first, which costs the baseline just one election.
func (b *bench) rolling(t *testing.T) {
	longest := samples{}
	b.eachRound(t, func() {
		for _, engine := range bothEngines() {
			f := b.fleet(t, b.objects, replica.Config{Engine: engine, Announce: true}).grow(3)
			changes := f.changing(func() {
				for range 3 {
					f.replicas = append(f.replicas, f.launch("prod"))
					f.dropOldest().Terminate()
				}
				time.Sleep(time.Second)
			})
			var wait time.Duration
			for _, c := range changes {
				wait = max(wait, f.wait(c))
			}
			longest.add(engine, wait.Seconds())
			f.stop()
		}
	})
	b.compare("longest wait from a change to its reconcile, in a rolling update", "s", longest, report.AtMostTimes(0.1))
}

// changing changes a hundred objects a second while during runs.
func (f *fleet) changing(during func()) (changes []change) {
	var user errgroup.Group
	done := make(chan struct{})
	user.Go(func() error {
		for pace := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-done:
				return nil
			case <-pace:
			}
			c, err := f.change(len(changes) % f.count)
			if err != nil {
				return err
			}
			changes = append(changes, c)
		}
	})
	during()
	close(done)
	harness.Must(f.t, user.Wait())
	return changes
}
