package listing

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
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
	"k8s.io/kubectl/pkg/cmd/get"

	_ "envshard.dev/envshard/cmd/envshard/internal/listing/untranslated" // See there.
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// A Format is kubectl's flags for the output of a list.
type Format struct {
	flags   *genericclioptions.PrintFlags
	table   printers.PrintOptions
	columns get.CustomColumnsPrintFlags
	sortBy  string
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
	cmd.Flags().StringVar(&f.sortBy, "sort-by", "", "Sort the list by a JSONPath, as in .envshard.health.")
}

// Allowed returns the values of --output.
func (f *Format) Allowed() []string {
	return slices.Concat(f.flags.AllowedFormats(), f.columns.AllowedFormats(), []string{"wide"})
}

// A Printer prints items. The columns of a table stay aligned from one call to the next.
type Printer struct {
	term    *terminal.Terminal
	printer printers.ResourcePrinter
	// columns is nil unless the output is our own table. custom says that it is a table of the user's columns.
	columns []column
	custom  bool
	sortBy  string
	// out writes to pending.
	out interface {
		io.Writer
		Flush() error
	}
	pending bytes.Buffer
}

type column struct {
	metav1.TableColumnDefinition
	cell func(Item) string
}

// NewPrinter returns the printer that the flags ask for. A table has the namespace and the kind if told to.
func (f *Format) NewPrinter(term *terminal.Terminal, withNamespace, withKind bool) (_ *Printer, err error) {
	p, options := &Printer{term: term, sortBy: f.sortBy}, f.table
	p.out = printers.GetNewTabWriter(&p.pending)
	name, argument, hasArgument := strings.Cut(*f.flags.OutputFormat, "=")
	name = strings.ToLower(strings.TrimSpace(name))
	if *f.flags.OutputFormat = name; hasArgument {
		*f.flags.OutputFormat += "=" + argument
	}
	template := *f.flags.TemplatePrinterFlags.TemplateArgument != ""
	switch p.custom = slices.Contains(f.columns.AllowedFormats(), name); {
	case template && name != "" && (hasArgument || !slices.Contains(f.flags.TemplatePrinterFlags.AllowedFormats(), name)):
		return nil, fmt.Errorf("--template does not go with --output %s", name)
	case name == "wide", name == "" && !template:
		p.columns, options.Wide, options.WithNamespace = standardColumns(withKind), name == "wide", withNamespace
	case p.custom && (options.ShowLabels || len(options.ColumnLabels) > 0):
		return nil, errors.New("--show-labels and --label-columns do not go with custom columns: add one such as APP:.metadata.labels.app")
	case p.custom:
		p.printer, err = f.customColumns()
		return p, err
	case options.ShowLabels || len(options.ColumnLabels) > 0 || (options.NoHeaders && name != "name"):
		return nil, fmt.Errorf("--no-headers, --show-labels and --label-columns are for a table, and do not go with --output %s", cmp.Or(name, "go-template"))
	default:
		if p.printer, err = f.flags.ToPrinter(); genericclioptions.IsNoCompatiblePrinterError(err) {
			err = fmt.Errorf("there is no output format %q: use one of %s", name, strings.Join(f.Allowed(), ", "))
		}
		return p, err
	}
	p.printer = printers.NewTablePrinter(options)
	return p, nil
}

func (f *Format) customColumns() (printers.ResourcePrinter, error) {
	printer, err := f.columns.ToPrinter(*f.flags.OutputFormat)
	if err != nil {
		return nil, fmt.Errorf("cannot read the columns: %s. Write them as in custom-columns=NAME:.metadata.name,HEALTH:.envshard.health", strings.TrimRight(err.Error(), ".\n"))
	}
	// kubectl's own flag has no effect on columns from a file.
	if columns, ok := printer.(*get.CustomColumnsPrinter); ok {
		columns.NoHeaders = f.table.NoHeaders
	}
	return printer, nil
}

func standardColumns(withKind bool) []column {
	standing := func(name string, at int, priority int32) column {
		return column{metav1.TableColumnDefinition{Name: name, Priority: priority}, func(i Item) string { return i.standing()[at] }}
	}
	return []column{
		{metav1.TableColumnDefinition{Name: "Name"}, func(i Item) string {
			if withKind {
				return i.object.Ref()
			}
			return i.Metadata.Name
		}},
		standing("Environment", 0, 0), standing("Replica", 1, 0), standing("State", 2, 0), standing("Health", 3, 0),
		{metav1.TableColumnDefinition{Name: "Age"}, func(i Item) string {
			return duration.HumanDuration(time.Since(i.Metadata.CreationTimestamp.Time))
		}},
		standing("Pod", 4, 1), standing("Message", 5, 1),
	}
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
func (p *Printer) IsTable() bool { return p.columns != nil || p.custom }

// Print prints items as rows of the table, or as one document each.
func (p *Printer) Print(items ...Item) error { return p.printItems(items, false) }

// PrintList prints items as rows of the table, or as one List.
func (p *Printer) PrintList(items []Item) error { return p.printItems(items, true) }

func (p *Printer) printItems(items []Item, asList bool) error {
	items, err := p.sorted(items)
	if err != nil {
		return err
	}
	if p.columns != nil {
		return p.printRows(items)
	}
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	for _, item := range items {
		object, err := item.unstructured()
		if err != nil {
			return err
		}
		if list.Items = append(list.Items, *object); p.custom {
			escapeTexts(object.Object)
		}
	}
	switch {
	case p.custom:
		return p.print(list, p.out)
	case asList:
		return p.print(list, &p.pending)
	default:
		return list.EachListItem(func(object runtime.Object) error { return p.print(object, &p.pending) })
	}
}

func (p *Printer) sorted(items []Item) (_ []Item, err error) {
	if p.sortBy == "" || len(items) == 0 {
		return items, nil
	}
	objects := make([]runtime.Object, len(items))
	for i, item := range items {
		if objects[i], err = item.unstructured(); err != nil {
			return nil, err
		}
	}
	order, err := get.SortObjects(nil, objects, p.sortBy)
	if err != nil {
		return nil, fmt.Errorf("--sort-by: %w", err)
	}
	sorted := make([]Item, len(items))
	for i := range sorted {
		sorted[i] = items[order.OriginalPosition(i)]
	}
	return sorted, nil
}

// escapeTexts changes decoded JSON in place. kubectl would let a tab or a line break in a cell start another cell or row.
func escapeTexts(value any) any {
	switch value := value.(type) {
	case string:
		return terminal.Escape(value)
	case []any:
		for i, item := range value {
			value[i] = escapeTexts(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = escapeTexts(item)
		}
	}
	return value
}

func (p *Printer) printRows(items []Item) error {
	table := &metav1.Table{}
	for _, c := range p.columns {
		table.ColumnDefinitions = append(table.ColumnDefinitions, c.TableColumnDefinition)
	}
	for _, item := range items {
		row := metav1.TableRow{Object: runtime.RawExtension{Object: &metav1.PartialObjectMetadata{ObjectMeta: item.Metadata}}}
		for _, c := range p.columns {
			row.Cells = append(row.Cells, cmp.Or(terminal.Escape(c.cell(item)), "<none>"))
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
