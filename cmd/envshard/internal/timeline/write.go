package timeline

import (
	"cmp"
	"maps"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/value"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
)

// rememberedValues is how far back a field's values count for [Field.BackAndForth].
const rememberedValues = 8

// A history is what is remembered of one object.
type history struct {
	last     cluster.Version
	managers managers
	// values has each changed field's earlier values, oldest first. nil stands for its absence.
	values map[string][]value.Value
}

// found tells what each manager has set on an object whose earlier versions nobody saw.
func (h *history) found(line Entry, v cluster.Version) (entries []Entry) {
	h.last, h.managers = v, readManagers(v.ManagedFields)
	line.Type = Found
	fields := leaves(v.Content, h.managers.union())
	paths := slices.Sorted(maps.Keys(fields))
	for _, m := range h.managers {
		entry := line
		if entry.Writer = m.writer(false); m.Time != nil {
			entry.Time = m.Time.UTC()
		}
		for _, path := range paths {
			if m.fields.Has(fields[path].path) {
				entry.Fields = append(entry.Fields, Field{Path: path})
			}
		}
		if len(entry.Fields) > 0 {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return []Entry{line}
	}
	return entries
}

// wrote tells how a version differs from the last. That is one entry if the
// write is on record, and else one for each writer that can be inferred.
func (h *history) wrote(line Entry, v cluster.Version) (entries []Entry) {
	now := readManagers(v.ManagedFields)
	managed := now.union().Union(h.managers.union())
	before, after := leaves(h.last.Content, managed), leaves(v.Content, managed)
	if !v.Listed {
		line.Writer = now.recordedSince(h.managers)
	}
	h.last, h.managers = v, now

	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		was, is := before[path].value, after[path].value
		if same(was, is) {
			continue
		}
		field := Field{Path: path, Removed: is == nil}
		field.BackAndForth = slices.ContainsFunc(h.values[path], func(earlier value.Value) bool { return same(earlier, is) })
		// A field that comes and goes once, as a finalizer does, has not gone back and forth.
		if was != nil || len(h.values[path]) > 0 {
			earlier := append(h.values[path], was)
			h.values[path] = earlier[max(0, len(earlier)-rememberedValues):]
		}

		entry := line
		if is != nil {
			entry.Writer = cmp.Or(line.Writer, now.inferWriter(after[path].path))
		}
		i := slices.IndexFunc(entries, func(e Entry) bool { return equal(e.Writer, entry.Writer) })
		if i < 0 {
			i, entries = len(entries), append(entries, entry)
		}
		entries[i].Fields = append(entries[i].Fields, field)
	}
	if len(entries) == 0 {
		return []Entry{line}
	}
	return entries
}

func same(a, b value.Value) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return value.Equals(a, b)
}

func equal[T comparable](a, b *T) bool { return a == b || (a != nil && b != nil && *a == *b) }
