package telemetry

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/test/internal/harness"
)

// A page is docs/telemetry.md.
type page string

func readPage(t *testing.T) page {
	text, err := os.ReadFile(harness.Root(t, "docs", "telemetry.md"))
	harness.Must(t, err)
	return page(text)
}

// rows returns the cells of a section's tables.
func (p page) rows(heading string) [][]string {
	_, section, _ := strings.Cut(string(p), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var rows [][]string
	for line := range strings.Lines(section) {
		if strings.HasPrefix(line, "| `") {
			rows = append(rows, strings.Split(line, "|")[1:])
		}
	}
	return rows
}

// column returns the code spans in one column of a section's tables.
func (p page) column(heading string, n int) []string {
	var names []string
	for _, row := range p.rows(heading) {
		names = append(names, codeSpans(row[n])...)
	}
	return names
}

func codeSpans(text string) []string { return matches("`([^`]+)`", text) }

func matches(pattern, text string) []string {
	var all []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

// codeIn returns the product's Go files below a directory that mention a text.
func codeIn(t *testing.T, dir, mentioning string) string {
	var all strings.Builder
	harness.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		if strings.Contains(string(text), mentioning) {
			all.Write(text)
		}
		return err
	}))
	return all.String()
}

func expectDocumented(t *testing.T, what string, inCode, inDocs []string) {
	t.Helper()
	code, docs := sets.New(inCode...), sets.New(inDocs...)
	if code.Len() == 0 || !code.Equal(docs) {
		t.Errorf("%s: docs/telemetry.md lacks %q, and the code lacks %q", what, sets.List(code.Difference(docs)), sets.List(docs.Difference(code)))
	}
}

func TestThePageListsWhatTheCodeHas(t *testing.T) {
	t.Parallel()
	p, root := readPage(t), harness.Root(t)
	library := codeIn(t, filepath.Join(root, "internal", "telemetry"), "")
	raisers := codeIn(t, filepath.Join(root, "controller"), "corev1.EventType") + codeIn(t, filepath.Join(root, "internal", "courier"), "corev1.EventType")

	// A write's span is named after the write.
	spans := slices.Concat([]string{"VERB RESOURCE"}, matches(` Operation = "(.+)"`, library), matches(`\.(?:Start|keep)\(ctx, "([^"]+)"`, library))
	expectDocumented(t, "spans", spans, p.column("Spans", 0))
	expectDocumented(t, "attributes", matches(`attribute\.Key = "(.+\..+)"`, library), p.column("Attributes", 0))
	expectDocumented(t, "outcomes", matches(` outcome = "(.+)"`, library), p.column("Outcomes", 0))
	expectDocumented(t, "Event reasons", slices.Concat(
		matches(`(?:\treason[A-Z]\w* += |\tReason: +)"(\w+)"`, raisers),
		matches(` Problem = "(.+)"`, codeIn(t, filepath.Join(root, "internal", "protocol", "decision"), "")),
		matches(`Reason = "(.+)"`, codeIn(t, filepath.Join(root, "internal", "unwell"), "")),
	), p.column("Events", 0))

	rules, entries := string(shipped(t, "rules.yaml")), matches(`\n### ((?:Envshard|Courier)\w+)`, string(p))
	expectDocumented(t, "alerts", matches(`- alert: (\w+)`, rules), entries)
	expectDocumented(t, "links to the runbook", matches(`runbook: docs/telemetry.md#(\w+)`, rules), strings.Fields(strings.ToLower(strings.Join(entries, " "))))
}

func shipped(t *testing.T, name string) []byte {
	content, err := os.ReadFile(harness.Root(t, "deploy", "monitoring", name))
	harness.Must(t, err)
	return content
}
