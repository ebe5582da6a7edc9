package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

// Three panels fill a row of Grafana's grid.
const width, height = 8, 8

type row struct {
	title  string
	panels []cog.Builder[dashboard.Panel]
}

func newRow(title string, panels ...cog.Builder[dashboard.Panel]) row { return row{title, panels} }

func source() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

func variable(name, values string) *dashboard.QueryVariableBuilder {
	all := dashboard.StringOrArrayOfString{String: new("$__all")}
	return dashboard.NewQueryVariableBuilder(name).Datasource(source()).
		Query(dashboard.StringOrMap{String: &values}).Definition(values).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".+").
		Current(dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: all})
}

// query expands two shorthands. $ours matches the chosen operators and environments.
// $inOurs does so for caches, which belong to a process and have neither label.
func query(expr, legend string) *prometheus.DataqueryBuilder {
	const ours = `operator=~"$operator", environment=~"$environment"`
	expr = strings.NewReplacer("$ours", ours, "$inOurs", "and on (job, instance) envshard_leader{"+ours+"}").Replace(expr)
	return prometheus.NewDataqueryBuilder().RefId("A").Datasource(source()).Expr(expr).LegendFormat(legend).Range()
}

// identities has the value 1 and the label identity for each instance. One that has no
// identity yet goes by its address, so that it still shows.
const identities = `envshard_instance_info{$ours} or on (job, instance, operator, environment) ` +
	`label_replace(envshard_leader{$ours} * 0 + 1, "identity", "$1", "instance", "(.*)")`

const (
	instanceLegend   = "{{environment}} {{identity}}"
	allReconciles    = "controller_runtime_reconcile_total"
	failedReconciles = allReconciles + `{result="error"}`
)

// withIdentity joins series with their instance. Without topk, two instances that agree
// in the labels of on would fail the query.
func withIdentity(expr, on, add string) string {
	return expr + " * on (" + on + ") group_left (" + add + ") topk by (" + on + ") (1, " + identities + ")"
}

// named gives an environment and an identity to controller-runtime's series, which belong to a process.
func named(expr string) string { return withIdentity(expr, "job, instance", "environment, identity") }

func byInstance(expr string) string { return "sum by (environment, identity) (" + expr + ")" }

// perInstance sums one of envshard's gauges for each instance.
func perInstance(gauge string) string {
	return byInstance(withIdentity(gauge+"{$ours}", "job, instance, operator, environment", "identity"))
}

func rate(counter string) string { return "rate(" + counter + "[$__rate_interval])" }

func quantile(buckets, by string) string {
	return "histogram_quantile(0.99, sum by (le, " + by + ") (" + buckets + "))"
}

func p99(histogram, by string) string { return quantile(rate(histogram+"_bucket{$ours}"), by) }

func reconcileP99(by string) string {
	return quantile(named(rate("controller_runtime_reconcile_time_seconds_bucket")), by)
}

func graph(title, unit, help string, queries ...*prometheus.DataqueryBuilder) *timeseries.PanelBuilder {
	panel := timeseries.NewPanelBuilder().Title(title).Description(help).Datasource(source()).
		Span(width).Height(height).Unit(unit).Min(0).NoValue("None").
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).
			DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom))
	for _, q := range queries {
		panel.WithTarget(q)
	}
	return panel
}

// list shows the series of one moment as rows.
func list(title, help, expr string) *table.PanelBuilder {
	return table.NewPanelBuilder().Title(title).Description(help).Datasource(source()).
		Span(width).Height(height).NoValue("None").
		WithTarget(query(expr, "").Instant().Format(prometheus.PromQueryFormatTable)).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{
			"excludeByName": map[string]bool{"Time": true},
			"renameByName":  map[string]string{"Value": "count"},
		}})
}
