package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
)

// rate loads the fleet, and returns its reconciles a second once it has warmed up.
func (f *fleet) rate(window time.Duration) float64 {
	f.load()
	time.Sleep(window / 5)
	before := f.total()
	time.Sleep(window)
	after := f.total()
	return float64(after.Reconciles-before.Reconciles) / after.At.Sub(before.At).Seconds()
}

func (b *bench) scaling(t *testing.T) {
	const most = 6
	rates := map[replica.Engine][]report.Sample{replica.Election: make([]report.Sample, most), replica.Envshard: make([]report.Sample, most)}
	b.eachRound(t, func() {
		for _, engine := range bothEngines() {
			f := b.fleet(t, b.objects, replica.Config{Engine: engine, Wait: 50 * time.Millisecond})
			for i := range most {
				rates[engine][i].Add(f.grow(i + 1).rate(max(b.window*2/5, time.Second)))
			}
			f.stop()
		}
	})
	for _, engine := range bothEngines() {
		b.report.Scaling = append(b.report.Scaling, report.Series{Name: string(engine), Ours: engine == replica.Envshard, Points: rates[engine]})
	}
	theirs, ours := rates[replica.Election], rates[replica.Envshard]
	b.report.Add("throughput of three replicas, 50 ms of I/O", "reconciles/s", theirs[2], ours[2], report.AtLeastTimes(2.7))
	b.report.Add("throughput of six replicas, 50 ms of I/O", "reconciles/s", theirs[5], ours[5], report.AtLeastTimes(5))
}

func (b *bench) cpu(t *testing.T) {
	const reconciles = 400_000
	cost, requests := samples{}, samples{}
	b.eachRound(t, func() {
		for _, engine := range bothEngines() {
			f := b.fleet(t, b.objects, replica.Config{Engine: engine}).grow(1)
			p := f.replicas[0]
			before := p.ask("/feed/5")
			after := p.ask(fmt.Sprint("/feed/", reconciles/b.objects))
			cost.add(engine, float64((after.CPU-before.CPU).Microseconds())/float64(after.Reconciles-before.Reconciles))
			requests.add(engine, float64(after.Reads+after.Writes-before.Reads-before.Writes))
			f.stop()
		}
	})
	b.compare("CPU time of a reconcile with one cached Get", "µs", cost, report.AtMostTimes(1.25))
	b.compare("API requests in 400,000 such reconciles", "requests", requests, report.AtMost(0))
}

func (b *bench) writes(t *testing.T) {
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	const theirs, ours, traced, control = 0, 1, 2, 3
	configs := []replica.Config{
		theirs: {Engine: replica.Election, Write: true},
		ours:   {Engine: replica.Envshard, Write: true},
		traced: {Engine: replica.Envshard, Write: true, Collector: collector.URL + "/v1/traces"},
		// This tells the server's cost of a larger object from the library's own.
		control: {Engine: replica.Election, Write: true},
	}
	rates := make([]report.Sample, len(configs))
	b.eachRound(t, func() {
		// The API server's pace drifts by more than the engines differ, so they
		// take several turns in each round.
		const turns = 4
		sums := make([]float64, len(configs))
		for turn := range turns * len(configs) {
			i := (turn + turn/len(configs)) % len(configs)
			f := b.fleet(t, b.objects, configs[i])
			if i == control {
				f.config.Namespace = b.namespace(t, stock{count: b.objects, claimed: true})
			}
			sums[i] += f.grow(1).rate(b.window * 2 / 5)
			if i == traced {
				await(t, "spans to be exported", func() bool { return f.total().Spans > 0 })
			}
			f.stop()
		}
		for i, sum := range sums {
			rates[i].Add(sum / turns)
		}
	})
	b.report.Add("throughput of one replica, one write each, both on claimed objects", "reconciles/s", rates[control], rates[ours], report.AtLeastTimes(1))
	b.report.Add("the same with every span exported, against itself with none", "reconciles/s", rates[ours], rates[traced], report.AtLeastTimes(0.95))
	b.report.Add("the same untraced, against the baseline on unclaimed objects", "reconciles/s", rates[theirs], rates[ours], report.AtLeastTimes(0.93))
}
