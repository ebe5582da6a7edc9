//go:build monitoring

package telemetry

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

// A prometheus is a real one, with the shipped rules.
type prometheus struct {
	t       *testing.T
	address string
}

// startPrometheus shortens each rule's wait. testdata/alerts.yaml tests the real ones.
func startPrometheus(t *testing.T, targets ...string) prometheus {
	p, dir := prometheus{t, harness.FreeAddress(t)}, t.TempDir()
	rules := regexp.MustCompile(`for: \w+`).ReplaceAll(shipped(t, "rules.yaml"), []byte("for: 3s"))
	config := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [rules.yaml]
scrape_configs: [{job_name: operators, static_configs: [{targets: ["%s"]}]}]`, strings.Join(targets, `", "`))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	harness.Spawn(t, "prometheus", exec.Command(harness.Tool(t, "prometheus"), "--config.file", filepath.Join(dir, "config.yaml"),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", p.address, "--enable-feature=exemplar-storage"))
	p.await(fmt.Sprintf("sum(up) == %d", len(targets)))
	return p
}

func ask[T any](p prometheus, endpoint, query string) (T, error) {
	var reply struct {
		Error string
		Data  T
	}
	resp, err := http.PostForm("http://"+p.address+"/api/v1/"+endpoint, url.Values{"query": {query}})
	if err != nil {
		return reply.Data, err
	}
	defer resp.Body.Close()
	if err = json.NewDecoder(resp.Body).Decode(&reply); err == nil && reply.Error != "" {
		p.t.Fatalf("%s: %s", query, reply.Error)
	}
	return reply.Data, err
}

// query returns the labels of each series that has a number.
func (p prometheus) query(query string) ([]map[string]string, error) {
	data, err := ask[struct {
		Result []struct {
			Metric map[string]string
			Value  [2]json.RawMessage
		}
	}](p, "query", query)
	var series []map[string]string
	for _, r := range data.Result {
		if string(r.Value[1]) != `"NaN"` {
			series = append(series, r.Metric)
		}
	}
	return series, err
}

func (p prometheus) await(query string) {
	p.t.Helper()
	harness.Eventually(p.t, query+" returns data", func() error {
		series, err := p.query(query)
		if err != nil {
			return err
		}
		return equal(len(series) > 0, true)
	})
}

// exemplars returns the trace ids that Grafana would offer for a query.
func (p prometheus) exemplars(query string) []string {
	data, err := ask[[]struct {
		Exemplars []struct{ Labels map[string]string }
	}](p, "query_exemplars", query)
	harness.Must(p.t, err)
	var ids []string
	for _, series := range data {
		for _, exemplar := range series.Exemplars {
			ids = append(ids, exemplar.Labels["trace_id"])
		}
	}
	return ids
}

// fired returns the alerts that have fired so far.
func (p prometheus) fired() []string {
	series, err := p.query(`count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))`)
	harness.Must(p.t, err)
	var names []string
	for _, labels := range series {
		names = append(names, labels["alertname"])
	}
	slices.Sort(names)
	return names
}

// expectDocumentedLabels compares the page with a run in which every metric has a series.
func (p prometheus) expectDocumentedLabels() {
	for _, row := range readPage(p.t).rows("Metrics") {
		name := codeSpans(row[0])[0]
		series, err := p.query(`last_over_time({__name__=~"` + name + `(_count)?"}[1h])`)
		harness.Must(p.t, err)
		common := []string{"__name__", "job", "instance"}
		if !regexp.MustCompile(`^courier|token_cache|informer_pool`).MatchString(name) {
			common = append(common, "operator", "environment")
		}
		var labels []string
		for _, s := range series {
			labels = slices.AppendSeq(labels, maps.Keys(s))
		}
		expectDocumented(p.t, "labels of "+name, labels, append(codeSpans(row[3]), common...))
	}
}

type panelQuery struct {
	Expr     string
	Exemplar bool
}

// dashboardQueries returns every query of the dashboard, its variables' too, as Grafana would send it.
func dashboardQueries(t *testing.T) []panelQuery {
	var dashboard struct {
		Panels     []struct{ Targets []panelQuery }
		Templating struct{ List []struct{ Definition string } }
	}
	text := strings.NewReplacer("$operator", ".+", "$environment", "prod", "$__rate_interval", "10m").Replace(string(shipped(t, "dashboard.json")))
	harness.Must(t, json.Unmarshal([]byte(text), &dashboard))
	var queries []panelQuery
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	for _, variable := range dashboard.Templating.List {
		if m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Definition); m != nil {
			queries = append(queries, panelQuery{Expr: fmt.Sprintf(`label_replace(%s, "has", "it", %q, ".+") and on (has) label_replace(vector(1), "has", "it", "", "")`, m[1], m[2])})
		}
	}
	return queries
}
