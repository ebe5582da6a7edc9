package sharding

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/lease"
)

// testdata/format-1 is what clusters have. Never change those files: a release
// that fails these tests cannot take over from the one before it.
func stored[T coordinationv1.Lease | metav1.PartialObjectMetadata](tb testing.TB, name string) *T {
	tb.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "format-1", name+".json"))
	if err != nil {
		tb.Fatal(err)
	}
	value := new(T)
	if err := json.Unmarshal(text, value); err != nil {
		tb.Fatal(err)
	}
	return value
}

func storedLease(tb testing.TB, name string) lease.Record {
	tb.Helper()
	l := stored[coordinationv1.Lease](tb, name)
	if l.Labels[lease.GroupLabel] != "op" {
		tb.Fatalf("a watch would miss a Lease with the labels %v", l.Labels)
	}
	return lease.RecordOf(l)
}

func set(t *testing.T, text string) (s Set) {
	t.Helper()
	if err := s.UnmarshalText([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestFormatOneIsRead(t *testing.T) {
	wantProfile := profile
	wantProfile.ByNamespace = true
	wantProfile.Keys.FormerFinalizers = []string{"example.com/former"}
	wantProfile.Kinds = []Kind{{Group: "example.com", Version: "v1", Kind: "Widget", Resource: "widgets", Namespaced: true, Finalized: true}}
	want := []Environment{{
		Name: "prod", Presence: Staffed, Term: term("k5wq2nd7xv3m"), Leader: "f3zt6hb4rjyc", Profile: wantProfile,
		Instances: []Instance{{
			ID: "f3zt6hb4rjyc", State: lease.Live, Role: Working, Duration: leaseDuration, Version: "v0.1.0", Host: "op-0",
			Partitions: set(t, "0-126,255"), Draining: set(t, "127-254"),
		}},
	}}
	for what, extra := range map[string]string{"as stored": "", "with a later release's fields": `"added":{"later":[1]},`} {
		t.Run(what, func(t *testing.T) {
			records := []lease.Record{storedLease(t, "environment"), storedLease(t, "instance")}
			for i := range records {
				records[i].Data = strings.ReplaceAll(records[i].Data, "{", "{"+extra)
			}
			roster := rosterOf(records...)
			if got := roster.Environments(at(0)); !reflect.DeepEqual(got, want) {
				t.Fatalf("read %+v\nwant %+v", got, want)
			}
			meta := stored[metav1.PartialObjectMetadata](t, "object")
			o := Object{Meta: meta, Partition: PartitionOf(meta.Namespace, meta.Name, true), Keys: &keys, Finalized: true}
			if got := Decide(o, roster.View("prod", wantProfile, at(0)), at(0)); got.Action != Reconcile || got.Route.Source != FromObject {
				t.Errorf("the claimed object gets %+v", got)
			}
		})
	}
}

// The release before must read what this one writes, during a rolling update.
func TestFormatOneIsWritten(t *testing.T) {
	rewritten[environmentRecord](t, storedLease(t, "environment").Data)
	rewritten[instanceRecord](t, storedLease(t, "instance").Data)
}

func rewritten[R record](t *testing.T, data string) {
	t.Helper()
	if record, err := decode[R](data); err != nil || encode(record) != data {
		t.Errorf("%s\nis written back as\n%s (%v)", data, encode(record), err)
	}
}

// The release before this one gives up features beside a peer whose Lease lacks these.
func TestALeaseListsWhatTheLastReleaseAsksFor(t *testing.T) {
	can := newLoner().ownInstance().record.Can
	for _, asked := range []ability{"partial-drains", "pause", "drain", "load", "canary"} {
		if !slices.Contains(can, asked) {
			t.Errorf("%q is missing from %q", asked, can)
		}
	}
}
