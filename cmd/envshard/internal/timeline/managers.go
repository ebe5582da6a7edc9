package timeline

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A manager is an entry of managedFields, with its fields decoded.
type manager struct {
	metav1.ManagedFieldsEntry
	fields *fieldpath.Set
}

func (m manager) writer(inferred bool) *Writer {
	return &Writer{Manager: m.Manager, Subresource: m.Subresource, Inferred: inferred}
}

type managers []manager

// readManagers leaves out an entry that it cannot decode, whose fields then have no known writer.
func readManagers(entries []metav1.ManagedFieldsEntry) (all managers) {
	for _, entry := range entries {
		if fields := fieldpath.NewSet(); entry.FieldsV1 != nil && fields.FromJSON(strings.NewReader(entry.FieldsV1.GetRawString())) == nil {
			all = append(all, manager{entry, fields})
		}
	}
	return all
}

func (all managers) union() *fieldpath.Set {
	set := fieldpath.NewSet()
	for _, m := range all {
		set = set.Union(m.fields)
	}
	return set
}

// recordedSince returns the writer of the one write that led from before to
// all, or nil if the server left no record of it.
//
// The server gives the writer's entry the time, and the fields that it set. So
// it leaves no record of an update that only removes fields, or that sets what
// its writer already owns within the same second.
func (all managers) recordedSince(before managers) (writer *Writer) {
	for _, m := range all {
		untouched := slices.ContainsFunc(before, func(old manager) bool {
			return old.Manager == m.Manager && old.Operation == m.Operation && old.Subresource == m.Subresource &&
				old.Time.Equal(m.Time) && m.fields.Difference(old.fields).Empty()
		})
		switch {
		case untouched:
		case writer != nil:
			return nil // The client rewrote managedFields itself.
		default:
			writer = m.writer(false)
		}
	}
	return writer
}

// inferWriter returns the manager that alone owns a field, or nil.
func (all managers) inferWriter(path fieldpath.Path) (writer *Writer) {
	for _, m := range all {
		switch {
		case !m.fields.Has(path):
		case writer != nil:
			return nil
		default:
			writer = m.writer(true)
		}
	}
	return writer
}
