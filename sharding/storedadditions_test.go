package sharding_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/lease"
)

// testdata/format-1-health has what format 1 has gained since the first release. Never
// change those files either. A field that is lost or renamed does not come back as it was.
func TestWhatFormatOneHasGainedIsReadWhole(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("testdata", "format-1-health", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	instance, _ := format.Decode[format.InstanceRecord](read("instance.json"))
	environment, _ := format.Decode[format.EnvironmentRecord](read("environment.json"))
	pause, _ := format.ParsePause(read("pause.json"))
	for name, again := range map[string]string{"instance.json": format.Encode(instance), "environment.json": format.Encode(environment), "pause.json": pause.String()} {
		if again != read(name) {
			t.Errorf("%s comes back as %s", name, again)
		}
	}
	if d, _ := format.ReadCrashNote(read("crash-note.txt")); d.LeaseName != "op.prod.f3zt6hb4rjyc" || d.Busy.String() != "7" || !slices.Equal(d.Reconciling, []string{"5c1d0e44a9b7"}) {
		t.Errorf("the crash note is read as %+v", d)
	}
	if d, _ := format.ReadCrashNote(read("crash-note.txt")); !d.LeaderBusy {
		t.Error("a note that says nothing of the leader's work is read as if there had been none")
	}
	// Two releases must name an object alike, in a note and in a quarantine.
	if key, content := format.KeyOf("uid"), format.ContentOf(&corev1.ConfigMap{Data: map[string]string{"a": "b"}}, &protocoltest.Keys); string(key[:]) != "aec374a11a40" || content != "2792plmzl2iix" {
		t.Errorf("the key is %s, and the content %s", key, content)
	}
}

// Never change this file either.
func TestTheNoteOfAnIdleLeaderIsReadWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1-leader/crash-note.txt")
	if d, ok := format.ReadCrashNote(string(text)); err != nil || !ok || d.LeaderBusy || d.Busy.String() != "7" {
		t.Errorf("the crash note is read as %+v: %v", d, err)
	}
}

// Never change these files either.
func TestReservationsStallsAndRequestsAreReadWhole(t *testing.T) {
	for _, folder := range []string{"format-1-trouble", "format-1-notices"} {
		text, err := os.ReadFile(filepath.Join("testdata", folder, "instance.json"))
		if err != nil {
			t.Fatal(err)
		}
		if record, _ := format.Decode[format.InstanceRecord](string(text)); format.Encode(record) != string(text) {
			t.Errorf("%s comes back as %s", folder, format.Encode(record))
		}
	}
}

// Never change these files. A field that is lost or renamed does not come back as it was.
func TestWhatIsStoredForARolloutIsReadWhole(t *testing.T) {
	readBack[format.CanaryRecord](t, "testdata/format-1-rollout/canary.json")
	readBack[format.InstanceRecord](t, "testdata/format-1-rollout/instance.json")
}

// Two releases must pick the same objects, or some would have no owner.
func TestTheStoredCanaryPicksTheSameObjectsForEver(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1-canary/lease.yaml")
	var stored coordinationv1.Lease
	if err == nil {
		err = yaml.UnmarshalStrict(text, &stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	view := decision.NewView(protocoltest.RosterOf(append(protocoltest.CurrentLeases("next", protocoltest.Profile), lease.RecordOf(&stored))...), "prod", protocoltest.Profile, protocoltest.At(0))
	var picked []rune
	for name := 'a'; name <= 'z'; name++ {
		if view.Resolve(protocoltest.Named("apps", string(name)), protocoltest.At(0)).Environment == "next" {
			picked = append(picked, name)
		}
	}
	if want := "dgklqux"; string(picked) != want {
		t.Errorf("it picks %q, want %q", string(picked), want)
	}
	rewritten[format.CanaryRecord](t, lease.RecordOf(&stored).Data)
}

// Never change these files. A field that is lost or renamed does not come back as it was.
func TestWhatIsStoredForCanaryAndTopIsReadWhole(t *testing.T) {
	readBack[format.CanaryRecord](t, "testdata/format-1-canary/canary.json")
	readBack[format.InstanceRecord](t, "testdata/format-1-canary/instance.json")
	readBack[format.InstanceRecord](t, "testdata/format-1-trigger/instance.json")
}

func readBack[R format.Record](t *testing.T, file string) {
	text, err := os.ReadFile(file)
	if decoded, _ := format.Decode[R](string(text)); err != nil || format.Encode(decoded) != string(text) {
		t.Errorf("%s comes back as %s: %v", file, format.Encode(decoded), err)
	}
}

func storedWithPauses(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", "format-1-pauses", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Never change the files in testdata/format-1-pauses.
func TestPausesAndUnwellObjectsAreReadWhole(t *testing.T) {
	record, _ := format.Decode[format.PausesRecord](storedWithPauses(t, "lease.json"))
	var health format.Health
	_ = json.Unmarshal([]byte(storedWithPauses(t, "health.json")), &health) // A failure shows below.
	healthAgain, _ := json.Marshal(health)
	for name, again := range map[string]string{
		"lease.json": format.Encode(record), "annotation.json": format.ParsePauses(storedWithPauses(t, "annotation.json")).String(), "health.json": string(healthAgain),
	} {
		if again != storedWithPauses(t, name) {
			t.Errorf("%s comes back as %s", name, again)
		}
	}
	// Two releases must name an object's Event alike, and set the same bits for it.
	key, filter := health.Unwell.Worst[0].Key(), unwell.NewFilter(1)
	if filter.Add(key); key.String() != "ao3f62bhe4t5" || fmt.Sprintf("%x", []byte(filter)) != "00000008000000000000020200000020" {
		t.Errorf("the key is %s, and the filter %x", key, []byte(filter))
	}
}
