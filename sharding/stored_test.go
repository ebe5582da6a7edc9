package sharding_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/protocol/roster"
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

func TestFormatOneIsRead(t *testing.T) {
	wantProfile := protocoltest.Profile
	wantProfile.ByNamespace = true
	wantProfile.Keys.FormerFinalizers = []string{"example.com/former"}
	wantProfile.Kinds = []format.Kind{{Group: "example.com", Version: "v1", Kind: "Widget", Resource: "widgets", Namespaced: true, Finalized: true}}
	want := []roster.Environment{{
		Name: "prod", Presence: roster.Running, Term: protocoltest.Term("k5wq2nd7xv3m"), Leader: "f3zt6hb4rjyc", Profile: wantProfile,
		Instances: []roster.Instance{{
			ID: "f3zt6hb4rjyc", State: liveness.Live, Role: format.Working, Duration: protocoltest.LeaseDuration, Version: "v0.1.0", Host: "op-0",
			Partitions: set(t, "0-126,255"), Draining: set(t, "127-254"),
		}},
	}}
	for what, extra := range map[string]string{"as stored": "", "with a later release's fields": `"added":{"later":[1]},`} {
		t.Run(what, func(t *testing.T) {
			records := []lease.Record{storedLease(t, "environment"), storedLease(t, "instance")}
			for i := range records {
				records[i].Data = strings.ReplaceAll(records[i].Data, "{", "{"+extra)
			}
			roster := protocoltest.RosterOf(records...)
			if got := roster.Environments(protocoltest.At(0)); !reflect.DeepEqual(got, want) {
				t.Fatalf("read %+v\nwant %+v", got, want)
			}
			meta := stored[metav1.PartialObjectMetadata](t, "object")
			o := decision.Object{Meta: meta, Partition: format.PartitionOf(meta.Namespace, meta.Name, true), Keys: &protocoltest.Keys, Finalized: true}
			if got := decision.Decide(o, decision.NewView(roster, "prod", wantProfile, protocoltest.At(0)), protocoltest.At(0)); got.Action != decision.Reconcile || got.Route.Source != decision.FromObject {
				t.Errorf("the claimed object gets %+v", got)
			}
		})
	}
}

// The release before must read what this one writes, during a rolling update.
func TestFormatOneIsWritten(t *testing.T) {
	rewritten[format.EnvironmentRecord](t, storedLease(t, "environment").Data)
	rewritten[format.InstanceRecord](t, storedLease(t, "instance").Data)
}

func rewritten[R format.Record](t *testing.T, data string) {
	t.Helper()
	if record, err := format.Decode[R](data); err != nil || format.Encode(record) != data {
		t.Errorf("%s\nis written back as\n%s (%v)", data, format.Encode(record), err)
	}
}

func set(t *testing.T, text string) (s format.Set) {
	t.Helper()
	if err := s.UnmarshalText([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return s
}
