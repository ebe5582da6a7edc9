package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/bench/internal/replica"
	"envshard.dev/envshard/test/bench/internal/report"
	"envshard.dev/envshard/test/internal/harness"
)

// growth compares a start, and some commands, on many objects and on ten times as many.
func (b *bench) growth(t *testing.T) {
	if !slices.Contains(strings.Split(*rowNames, ","), "growth") {
		t.Skip("it runs only when it is asked for")
	}
	namespace := b.cluster.Namespace(t)
	first := withPayload(object(namespace, 0))
	b.cluster.Create(t, first)
	b.fleetIn(t, namespace, 1, replica.Config{Engine: replica.Envshard}).grow(1).stop()
	harness.Must(t, b.cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(first), first))

	type measure struct{ name, unit string }
	var measures []measure
	figures, made := map[measure]*[2]report.Sample{}, 1
	for size, count := range []int{b.many, 10 * b.many} {
		note := func(name, unit string, figure float64) {
			m := measure{name, unit}
			if figures[m] == nil {
				measures, figures[m] = append(measures, m), &[2]report.Sample{}
			}
			figures[m][size].Add(figure)
		}
		fmt.Fprintf(t.Output(), "creating %d objects\n", count-made)
		// They are made with the first one's claim, which spares half the writes.
		var creators errgroup.Group
		creators.SetLimit(16)
		for ; made < count; made++ {
			next := withPayload(object(namespace, made))
			keys := format.DefaultKeys(replica.Operator)
			next.Annotations = first.Annotations
			next.Labels = map[string]string{keys.Holder: "prod", keys.Partition: format.PartitionOf(namespace, strconv.Itoa(made), false).String()}
			creators.Go(func() error { return b.cluster.Client.Create(t.Context(), next) })
		}
		harness.Must(t, creators.Wait())

		b.eachRound(t, func() {
			for _, engine := range bothEngines() {
				for i, figure := range b.fleetIn(t, namespace, count, replica.Config{Engine: engine}).startOnce() {
					note(fmt.Sprintf("%s: start-up %s", engine, startupMeasures[i].name), startupMeasures[i].unit, figure)
				}
			}
		})
		f := b.fleetIn(t, namespace, count, replica.Config{Engine: replica.Envshard}).grow(1)
		for _, line := range []string{"status", "top", "get configmaps", "explain configmaps --all", "route configmaps --all " + fmt.Sprint("absent-", size) + ",prod --force --timeout 1h"} {
			args := append(strings.Fields(line), "-n", namespace, "--operator", replica.Operator, "--lease-namespace", namespace)
			cost := harness.Measure(t, b.cluster.Command(t, b.cluster.Config(), b.cluster.Build(t, harness.Envshard), args...))
			fmt.Fprintln(t.Output(), args[0], cost)
			note(args[0]+": time", "s", cost.Wall.Seconds())
			note(args[0]+": CPU time", "s", cost.CPU.Seconds())
			note(args[0]+": most resident memory", "MiB", float64(cost.Memory>>20))
		}
		f.stop()
	}
	for _, m := range measures {
		b.report.Add(fmt.Sprintf("%s, at %d objects against %d", m.name, 10*b.many, b.many), m.unit, figures[m][0], figures[m][1], report.AtMostTimes(10))
	}
}
