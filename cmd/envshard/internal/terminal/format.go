package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"
)

// A Format is a value of --output.
type Format string

// The formats. Only JSON and YAML are stable.
const (
	Text Format = ""
	Wide Format = "wide"
	JSON Format = "json"
	YAML Format = "yaml"
)

// Structured reports whether the format is for programs.
func (f Format) Structured() bool { return f == JSON || f == YAML }

// Encode writes a result as JSON or YAML.
func Encode[T any](t *Terminal, format Format, result T) error {
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	if err := encoder.Encode(result); err != nil {
		return fmt.Errorf("cannot encode the result: %w", err)
	}
	data := escapeDocument(document.Bytes(), format)
	if format == YAML {
		converted, err := yaml.JSONToYAML(data)
		if err != nil {
			return fmt.Errorf("cannot encode the result: %w", err)
		}
		// An escape works only in quotes. If one is needed, the JSON serves as YAML.
		if bytes.Equal(converted, escapeDocument(converted, format)) {
			data = converted
		}
	}
	t.write(t.out, string(data))
	return nil
}

// Document writes text that one of kubectl's printers has laid out. Its line ends and tabs stay.
func (t *Terminal) Document(text string) {
	parts := strings.Split(text, "\t")
	for i, part := range parts {
		parts[i] = string(escapeDocument([]byte(part), JSON))
	}
	t.write(t.out, strings.Join(parts, "\t"))
}

// Table writes rows in aligned columns, as kubectl does.
func (t *Terminal) Table(rows [][]string) {
	var text strings.Builder
	table := printers.GetNewTabWriter(&text)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = Escape(cell); cell == "" {
				cells[i] = "<none>"
			}
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // A strings.Builder does not fail.
	t.write(t.out, text.String())
}
