package timeline

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/mask"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Timeline collects entries.
type Timeline struct {
	objects map[types.UID]*history
	// secrets has the values that Secrets have had, and mask keeps those out of the entries.
	secrets mask.Values
	mask    mask.Mask
	// place is what was last said of the owner and the route.
	place   *report.Explanation
	entries []Entry
}

// New returns an empty timeline.
func New() *Timeline {
	t := &Timeline{objects: map[types.UID]*history{}}
	t.mask = t.secrets.Mask()
	return t
}

// Add takes the next version of an object or of an Event. It returns its writer, if one is known.
func (t *Timeline) Add(v cluster.Version) *Writer {
	if cluster.Resource(v.Kind) == cluster.Resource(cluster.EventKind()) {
		t.addEvent(v)
		return nil
	}
	line := Entry{Time: v.Seen.UTC(), Object: report.ReferenceTo(v.Object)}
	h, known := t.objects[v.UID]
	if line.AfterGap = known && v.Listed; v.Type == watch.Deleted {
		delete(t.objects, v.UID)
		line.Type = Deleted
		t.entries = append(t.entries, line)
		return nil
	}
	if line.Type = Changed; !known {
		line.Type, h = Created, &history{values: map[string][]value.Value{}}
		t.objects[v.UID] = h
	}
	t.Hide(v)

	annotations := h.last.Annotations
	if !known && v.Listed {
		t.entries = append(t.entries, h.found(line, v)...)
	} else {
		entries := h.wrote(line, v)
		if t.entries = append(t.entries, entries...); len(entries) == 1 && !v.Listed {
			line.Writer = entries[0].Writer
		}
	}
	t.addPauses(line, annotations, h)
	return line.Writer
}

func (t *Timeline) addPauses(line Entry, before map[string]string, h *history) {
	either := map[string]string{}
	maps.Copy(either, before)
	maps.Copy(either, h.last.Annotations)
	for _, key := range slices.Sorted(maps.Keys(either)) {
		// Any operator's pause is shown, also where its Leases cannot be read.
		operator, _, _ := strings.Cut(key, ".")
		if keys := format.DefaultKeys(operator); key != keys.Pause() || before[key] == h.last.Annotations[key] {
			continue
		}
		// The end of one pause among several is a write like any other, since the object stays paused.
		was, is := format.ParsePauses(before[key]), format.ParsePauses(h.last.Annotations[key])
		entry := line
		if entry.Type, entry.Operator = Resumed, operator; len(was) > 0 && len(is) == 0 {
			t.entries = append(t.entries, entry)
		}
		for _, pause := range is {
			if !slices.ContainsFunc(was, func(old format.Pause) bool { return old.String() == pause.String() }) {
				entry.Type, entry.Pause = Paused, &pause
				entry.Writer = cmp.Or(line.Writer, h.managers.inferWriter(fieldpath.MakePathOrDie("metadata", "annotations", key)))
				t.entries = append(t.entries, entry)
			}
		}
	}
}

func (t *Timeline) addEvent(v cluster.Version) {
	var event corev1.Event
	if runtime.DefaultUnstructuredConverter.FromUnstructured(v.Content, &event) != nil {
		return // The server stores only Events of that shape.
	}
	about := event.InvolvedObject
	entry := Entry{
		Time: v.Seen.UTC(), Type: Event, Message: event.Message, Event: &EventHead{event.Type, event.Reason, max(1, event.Count)},
		Object: report.Reference{Group: about.GroupVersionKind().Group, Kind: about.Kind, Namespace: about.Namespace, Name: about.Name},
	}
	if event.Series != nil {
		entry.Event.Count = event.Series.Count
	}
	if v.Listed {
		entry.Time = v.WrittenAt().UTC()
	}
	if all := readManagers(v.ManagedFields); len(all) == 1 {
		entry.Writer = all[0].writer(false)
	}
	t.entries = append(t.entries, entry)
}

// Place takes where the watched object stands, and tells what is new in that.
// cause is the writer of the write that has changed it, if one did.
func (t *Timeline) Place(at time.Time, e report.Explanation, cause *Writer) {
	line := Entry{Time: at.UTC(), Object: e.Object, Writer: cause}
	if t.place == nil || t.place.Route != e.Route {
		entry := line
		entry.Type, entry.Route = Route, &e.Route
		t.entries = append(t.entries, entry)
	}
	if t.place == nil || instanceOf(*t.place) != instanceOf(e) {
		if line.Type, line.Owner = Owner, e.Owner; e.Owner == nil && len(e.Problems) > 0 {
			line.Message = e.Problems[0].Message
		}
		t.entries = append(t.entries, line)
	}
	t.place = &e
}

func instanceOf(e report.Explanation) string {
	if e.Owner == nil {
		return ""
	}
	return e.Owner.Environment + "/" + e.Owner.Instance
}

// Namespaces returns those that the waiting entries are about. It has "", which stands for
// all, if one is about a cluster-scoped object: that may quote a Secret of any namespace.
func (t *Timeline) Namespaces() []string {
	all := sets.Set[string]{}
	for _, e := range t.entries {
		all.Insert(e.Object.Namespace)
	}
	return sets.List(all)
}

// Hide keeps the values of the Secrets among these out of every entry that is yet to be taken.
func (t *Timeline) Hide(versions ...cluster.Version) {
	for _, v := range versions {
		if v.Kind.Group == "" && v.Kind.Kind == "Secret" {
			document, _ := json.Marshal(v.Content) // It was decoded from JSON.
			t.secrets.Learn(document)
			t.mask = t.secrets.Mask()
		}
	}
}

// Take returns the entries since the last call, oldest first.
func (t *Timeline) Take() (entries []Entry) {
	entries, t.entries = t.entries, nil
	for i, e := range entries {
		// Others wrote these texts, and may have quoted a Secret. Why an object has no owner can come from an Event.
		if e.Type == Event || e.Type == Owner {
			entries[i].Message = t.mask.Text(e.Message)
		}
		if p := e.Pause; p != nil {
			p.By, p.Reason = t.mask.Text(p.By), t.mask.Text(p.Reason)
		}
		for j, field := range e.Fields {
			e.Fields[j].Path = t.mask.Path(field.Path)
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return entries
}
