// Command dashboard prints deploy/monitoring/dashboard.json.
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "dashboard:", err)
		os.Exit(1)
	}
}

func run() error {
	board, err := build().Build()
	if err != nil {
		return err
	}
	// Links to a panel use its id, which the builder leaves unset.
	for i, item := range board.Panels {
		if id := uint32(i + 1); item.Panel != nil {
			item.Panel.Id = &id
		} else {
			item.RowPanel.Id = id
		}
	}
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(board)
}

//nolint:staticcheck // Sidecars and file provisioning take the older schema in every version of Grafana.
func build() *dashboard.DashboardBuilder {
	return dashboard.NewDashboardBuilder("envshard").
		Uid("envshard").
		Description("Who owns what, and who is fighting whom.").
		Tags([]string{"envshard", "kubernetes"}).
		Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("operator", `label_values(envshard_leader, operator)`)).
		WithVariable(variable("environment", `label_values(envshard_leader{operator=~"$operator"}, environment)`)).
		WithRow(dashboard.NewRowBuilder("Ownership")).
		WithPanel(graph("Objects by instance", "short", "What each instance holds.",
			query(`sum by (environment, instance) (envshard_objects_held{$ours})`, "{{environment}} {{instance}}"))).
		WithPanel(graph("Partitions by instance", "short", "The instances of an environment share 256.",
			query(`sum by (environment, instance) (envshard_partitions{$ours})`, "{{environment}} {{instance}}"))).
		WithPanel(graph("Ownership steps", "ops", "Claims, handovers, takeovers, partition moves, finalizations and repairs. Flat when nothing changes.",
			query(`sum by (operation, result) (rate(envshard_operation_duration_seconds_count{$ours}[$__rate_interval]))`, "{{operation}} {{result}}"))).
		WithPanel(graph("Step duration, 99th percentile", "s", "A slow handover waits for a reconcile. Each dot leads to a trace.",
			query(p99("envshard_operation_duration_seconds", "operation"), "{{operation}}").Exemplar(true))).
		WithPanel(list("Ownerless objects", "Nobody works on these. envshard explain says more about one.",
			`max by (kind, reason, wanted) (sum by (environment, kind, reason, wanted) (envshard_objects_ownerless{$ours})) > 0`)).
		WithPanel(list("Stuck objects", "Their deletion cannot finish.",
			`sum by (environment, kind, reason) (envshard_objects_stuck{$ours}) > 0`)).
		WithRow(dashboard.NewRowBuilder("Conflicts")).
		WithPanel(list("Write wars", "Something keeps undoing our writes. The rival is blank if it removes the field. WriteWar Events name the objects.",
			`sum by (environment, kind, field, rival) (envshard_wars_active{$ours})`)).
		WithPanel(graph("Write wars found", "short", "Each dot leads to a trace that names the object.",
			query(`sum by (kind) (envshard_wars_found_total{$ours})`, "{{kind}}").Exemplar(true))).
		WithPanel(graph("Conflicts", "ops", "Each dot leads to a trace that names the object.",
			query(`sum by (kind, reason) (rate(envshard_conflicts_total{$ours}[$__rate_interval]))`, "{{kind}}: {{reason}}").Exemplar(true))).
		WithPanel(graph("Writes by outcome", "ops", "Every write of the operator's client.",
			query(`sum by (outcome) (rate(envshard_writes_total{$ours}[$__rate_interval]))`, "{{outcome}}").Exemplar(true))).
		WithPanel(graph("Writes by resource", "ops", "What the operator writes.",
			query(`sum by (verb, resource) (rate(envshard_writes_total{$ours}[$__rate_interval]))`, "{{verb}} {{resource}}"))).
		WithPanel(graph("Write duration, 99th percentile", "s", "Each dot leads to a trace.",
			query(p99("envshard_write_duration_seconds", "verb"), "{{verb}}").Exemplar(true))).
		WithRow(dashboard.NewRowBuilder("Leases")).
		WithPanel(graph("Lease margin", "s", "How long an instance may go on without another renewal. At 0 it stops.",
			query(`min by (environment, instance) (envshard_lease_margin_seconds{$ours})`, "{{environment}} {{instance}}"))).
		WithPanel(graph("Renewal duration, 99th percentile", "s", "Rises before the margin falls.",
			query(p99("envshard_lease_renewal_duration_seconds", "environment"), "{{environment}}"))).
		WithPanel(graph("Renewals", "ops", "Attempts to renew an instance's Lease.",
			query(`sum by (environment, result) (rate(envshard_lease_renewal_duration_seconds_count{$ours}[$__rate_interval]))`, "{{environment}} {{result}}"))).
		WithPanel(list("Leaders", "Each environment has one.",
			`sum by (environment, instance) (envshard_leader{$ours}) > 0`)).
		WithPanel(list("Present environments", "How many instances see each as present.",
			`sum by (operator, present) (envshard_environments{$ours})`)).
		WithPanel(graph("Unusable Leases and claims", "short", "Malformed, or written by a newer version. Counted since each instance started.",
			query(`sum by (reason) (envshard_unusable_records_total{$ours})`, "{{reason}}"))).
		WithRow(dashboard.NewRowBuilder("Caches")).
		WithPanel(graph("Cached tokens", "short", "Entries in the token caches.",
			query(`sum by (cache) (envshard_token_cache_entries $inOurs)`, "{{cache}}"))).
		WithPanel(graph("Token requests", "ops", "A miss calls the issuer.",
			query(`sum by (result) (rate(envshard_token_cache_requests_total[$__rate_interval]) $inOurs)`, "{{result}}"),
			query(`sum by (result) (rate(envshard_token_cache_fetches_total[$__rate_interval]) $inOurs)`, "fetch: {{result}}").RefId("B"))).
		WithPanel(graph("Token evictions", "ops", "Evictions for capacity mean that the cache is too small.",
			query(`sum by (reason) (rate(envshard_token_cache_evictions_total[$__rate_interval]) $inOurs)`, "{{reason}}"))).
		WithPanel(graph("Pooled informers", "short", "An informer stops with its last user.",
			query(`sum by (kind) (envshard_informer_pool_informers $inOurs)`, "{{kind}}"))).
		WithPanel(graph("Pooled watches", "short", "What objects have asked to be woken for.",
			query(`sum by (kind) (envshard_informer_pool_watches $inOurs)`, "{{kind}}"))).
		WithPanel(graph("Informer errors", "ops", "A kind that is forbidden, or not installed.",
			query(`sum by (kind, reason) (rate(envshard_informer_pool_errors_total[$__rate_interval]) $inOurs)`, "{{kind}}: {{reason}}")))
}
