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
	board := dashboard.NewDashboardBuilder("envshard").
		Uid("envshard").
		Description("Whether all is well, who does the work, who owns what, and who is fighting whom.").
		Tags([]string{"envshard", "kubernetes"}).
		Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("operator", `label_values(envshard_leader, operator)`)).
		WithVariable(variable("environment", `label_values(envshard_leader{operator=~"$operator"}, environment)`))
	for _, row := range []row{health(), reconciles(), canary(), ownership(), conflicts(), leases(), caches()} {
		board.WithRow(dashboard.NewRowBuilder(row.title))
		for _, panel := range row.panels {
			board.WithPanel(panel)
		}
	}
	return board
}
