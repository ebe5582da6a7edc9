package listing

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

const customColumns = "custom-columns"

// A Format is kubectl's flags for the output of a list.
type Format struct {
	flags *genericclioptions.PrintFlags
	table printers.PrintOptions
}

// Bind adds the flags to a command.
func (f *Format) Bind(cmd *cobra.Command) {
	f.flags = genericclioptions.NewPrintFlags("")
	// This would add --show-managed-fields, and an item has none to show.
	documents := f.flags.JSONYamlPrintFlags
	f.flags.JSONYamlPrintFlags = nil
	f.flags.AddFlags(cmd)
	f.flags.JSONYamlPrintFlags = documents
	cmd.Flags().Lookup("output").Usage = "Output format. One of: " + strings.Join(f.Allowed(), ", ") + "."
	cmd.Flags().BoolVar(&f.table.NoHeaders, "no-headers", false, "In a table, leave out the headers.")
	cmd.Flags().BoolVar(&f.table.ShowLabels, "show-labels", false, "In a table, add a column with all labels.")
	cmd.Flags().StringSliceVarP(&f.table.ColumnLabels, "label-columns", "L", nil, "In a table, add a column for each of these labels.")
}

// Allowed returns the values of --output.
func (f *Format) Allowed() []string { return append(f.flags.AllowedFormats(), "wide", customColumns) }

// A Printer prints items. The columns of a table stay aligned from one call to the next.
type Printer struct {
	term    *terminal.Terminal
	printer printers.ResourcePrinter
	// columns is nil unless the output is a table.
	columns []column
	// out writes to pending.
	out interface {
		io.Writer
		Flush() error
	}
	pending bytes.Buffer
}

type column struct {
	metav1.TableColumnDefinition
	cell func(Item) (string, error)
}

// NewPrinter returns the printer that the flags ask for. A table has the namespace and the kind if told to.
func (f *Format) NewPrinter(term *terminal.Terminal, withNamespace, withKind bool) (_ *Printer, err error) {
	p, options := &Printer{term: term}, f.table
	p.out = printers.GetNewTabWriter(&p.pending)
	name, argument, hasArgument := strings.Cut(*f.flags.OutputFormat, "=")
	name = strings.ToLower(strings.TrimSpace(name))
	if *f.flags.OutputFormat = name; hasArgument {
		*f.flags.OutputFormat += "=" + argument
	}
	template := *f.flags.TemplatePrinterFlags.TemplateArgument != ""
	switch {
	case template && name != "" && (hasArgument || !slices.Contains(f.flags.TemplatePrinterFlags.AllowedFormats(), name)):
		return nil, fmt.Errorf("--template does not go with --output %s", name)
	case name == customColumns:
		p.columns, err = parseColumns(argument)
	case name == "wide", name == "" && !template:
		p.columns, options.Wide, options.WithNamespace = standardColumns(withKind), name == "wide", withNamespace
	case options.ShowLabels || len(options.ColumnLabels) > 0 || (options.NoHeaders && name != "name"):
		return nil, fmt.Errorf("--no-headers, --show-labels and --label-columns are for a table, and do not go with --output %s", cmp.Or(name, "go-template"))
	default:
		if p.printer, err = f.flags.ToPrinter(); genericclioptions.IsNoCompatiblePrinterError(err) {
			err = fmt.Errorf("there is no output format %q: use one of %s", name, strings.Join(f.Allowed(), ", "))
		}
		return p, err
	}
	p.printer = printers.NewTablePrinter(options)
	return p, err
}

func standardColumns(withKind bool) []column {
	standing := func(name string, at int, priority int32) column {
		return column{metav1.TableColumnDefinition{Name: name, Priority: priority}, func(i Item) (string, error) { return i.standing()[at], nil }}
	}
	return []column{
		{metav1.TableColumnDefinition{Name: "Name"}, func(i Item) (string, error) {
			if withKind {
				return i.object.Ref(), nil
			}
			return i.Metadata.Name, nil
		}},
		standing("Environment", 0, 0), standing("Replica", 1, 0), standing("State", 2, 0), standing("Health", 3, 0),
		{metav1.TableColumnDefinition{Name: "Age"}, func(i Item) (string, error) {
			return duration.HumanDuration(time.Since(i.Metadata.CreationTimestamp.Time)), nil
		}},
		standing("Pod", 4, 1), standing("Message", 5, 1),
	}
}

// parseColumns reads HEADER:PATH pairs. kubectl's own reader of them comes only with all of kubectl.
func parseColumns(spec string) (columns []column, _ error) {
	for pair := range strings.SplitSeq(spec, ",") {
		header, path, ok := strings.Cut(pair, ":")
		field, err := printers.NewJSONPathPrinter("{." + strings.TrimLeft(strings.Trim(path, "{} "), ".") + "}")
		if !ok || err != nil {
			return nil, fmt.Errorf("cannot read the column %q: write it as in %s=NAME:.metadata.name,HEALTH:.envshard.health", pair, customColumns)
		}
		field.AllowMissingKeys(true)
		columns = append(columns, column{metav1.TableColumnDefinition{Name: header}, func(i Item) (string, error) {
			var cell strings.Builder
			object, err := i.unstructured()
			if err == nil {
				err = field.PrintObj(object, &cell)
			}
			return cell.String(), err
		}})
	}
	return columns, nil
}

func (i Item) unstructured() (*unstructured.Unstructured, error) {
	data, err := json.Marshal(i)
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	return object, object.UnmarshalJSON(data)
}

// IsTable reports whether the output is for people.
func (p *Printer) IsTable() bool { return p.columns != nil }

// Print prints items as rows of the table, or as one document each.
func (p *Printer) Print(items ...Item) error {
	if p.IsTable() {
		return p.printRows(items)
	}
	for _, item := range items {
		object, err := item.unstructured()
		if err == nil {
			err = p.print(object, &p.pending)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// PrintList prints items as rows of the table, or as one List.
func (p *Printer) PrintList(items []Item) error {
	if p.IsTable() {
		return p.printRows(items)
	}
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	for _, item := range items {
		object, err := item.unstructured()
		if err != nil {
			return err
		}
		list.Items = append(list.Items, *object)
	}
	return p.print(list, &p.pending)
}

func (p *Printer) printRows(items []Item) error {
	table := &metav1.Table{}
	for _, c := range p.columns {
		table.ColumnDefinitions = append(table.ColumnDefinitions, c.TableColumnDefinition)
	}
	for _, item := range items {
		row := metav1.TableRow{Object: runtime.RawExtension{Object: &metav1.PartialObjectMetadata{ObjectMeta: item.Metadata}}}
		for _, c := range p.columns {
			cell, err := c.cell(item)
			if err != nil {
				return err
			}
			row.Cells = append(row.Cells, cmp.Or(terminal.Escape(cell), "<none>"))
		}
		table.Rows = append(table.Rows, row)
	}
	return p.print(table, p.out)
}

func (p *Printer) print(object runtime.Object, to io.Writer) error {
	defer p.pending.Reset()
	if err := cmp.Or(p.printer.PrintObj(object, to), p.out.Flush()); err != nil {
		return err
	}
	p.term.Document(p.pending.String())
	return nil
}
