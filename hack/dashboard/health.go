package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
)

// A check counts something that is wrong.
type check struct{ title, help, count string }

func checks() []check {
	return []check{
		{"Unassigned partitions", "Their objects are not reconciled, unless Prometheus misses an instance.",
			`sum(clamp_min(256 - sum by (cluster, operator, environment) (envshard_partitions{$ours}), 0))`},
		{"Lapsed Leases", "Instances that run without a valid Lease, and do no work.",
			`count(envshard_lease_margin_seconds{$ours} == 0)`},
		{"Stuck instances", "Requests wait, and no reconcile ends.",
			`sum(envshard_instance_stuck{$ours})`},
		{"Failing instances", "Over a quarter of their reconciles return an error.",
			"count(" + byInstance(named(rate(failedReconciles))) + " / " + byInstance(named(rate(allReconciles))) + " > 0.25)"},
		{"Without an owner", "Objects that nobody works on.",
			`sum(max by (operator, kind, reason, wanted) (sum by (operator, environment, kind, reason, wanted) (envshard_objects_ownerless{$ours})))`},
		{"Unwell objects", "Their reconciles keep failing, have failed for good, or hang.",
			`sum(envshard_objects_unwell{$ours})`},
		{"Stuck deletions", "Objects whose deletion cannot finish.",
			`sum(envshard_objects_stuck{$ours})`},
		{"Quarantined", "Objects that crashed their owners, and are not reconciled.",
			`sum(envshard_objects_paused{$ours, reason="Quarantined"})`},
		{"Fought over", "Objects in a write war.",
			`sum(envshard_wars_active{$ours})`},
		{"Overdue tokens", "courier's tokens that have missed their refresh, and are near their expiry or past it.",
			`sum(courier_overdue_tokens $inOurs)`},
	}
}

func health() row {
	var failing []string
	var tiles []cog.Builder[dashboard.Panel]
	for _, c := range checks() {
		// A missing series counts as 0 only while some instance is scraped. Silence must not look well.
		count := c.count + " or 0 * count(envshard_leader{$ours})"
		failing = append(failing, "(("+count+") > bool 0)")
		tiles = append(tiles, alarm(c.title, c.help, count))
	}
	verdict := alarm("Failing checks", "How many of the checks in this row fail now. Alerts wait for longer. envshard status names the objects.", strings.Join(failing, " + ")).
		Span(width).
		Mappings([]dashboard.ValueMapping{{ValueMap: &dashboard.ValueMap{
			Type: dashboard.MappingTypeValueToText, Options: map[string]dashboard.ValueMappingResult{"0": {Text: new("All is well")}},
		}}})
	return row{"Health", append([]cog.Builder[dashboard.Panel]{verdict}, tiles...)}
}

// alarm shows a count: green at 0, red above, and grey without data.
func alarm(title, help, expr string) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(help).Datasource(source()).
		Span(width / 2).Height(height / 2).Unit("short").NoValue("No data").
		WithTarget(query(expr, "").Instant()).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		ColorMode(common.BigValueColorModeBackground).GraphMode(common.BigValueGraphModeNone).
		Thresholds(dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).
			Steps([]dashboard.Threshold{{Color: "gray"}, {Value: new(0.0), Color: "green"}, {Value: new(1.0), Color: "red"}}))
}
