package sharding

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"envshard.dev/envshard/internal/unwell"
	"envshard.dev/envshard/lease"
)

func storedWithPauses(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", "format-1-pauses", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Never change the files in testdata/format-1-pauses.
func TestPausesAndUnwellObjectsAreReadWhole(t *testing.T) {
	record, _ := decode[pausesRecord](storedWithPauses(t, "lease.json"))
	var health Health
	_ = json.Unmarshal([]byte(storedWithPauses(t, "health.json")), &health) // A failure shows below.
	healthAgain, _ := json.Marshal(health)
	for name, again := range map[string]string{
		"lease.json": encode(record), "annotation.json": ParsePauses(storedWithPauses(t, "annotation.json")).String(), "health.json": string(healthAgain),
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

func TestANamespacesPauseRunsOutByItself(t *testing.T) {
	roster := NewRoster("op", "op-system", 10*time.Second)
	request := roster.SetPauses(Pauses{{Namespace: "a", Until: time.Unix(100, 0)}, {Namespace: "b"}})
	request.Version = "1"
	roster.Observe(lease.Event{Type: lease.Listed, Records: []lease.Record{request.Record}}, lease.Instant{})
	at := func(seconds time.Duration) *View {
		return &View{pauses: roster.pausesInEffect(lease.Instant{Wall: seconds * time.Second})}
	}
	if before := at(99); !before.Paused("a") || before.Paused("c") || before.Paused("") {
		t.Errorf("before its end, the view has %+v", before.pauses)
	}
	if after := at(100); after.Paused("a") || !after.Paused("b") || after.pauses.equal(at(99).pauses) {
		t.Errorf("at its end, the view has %+v", after.pauses)
	}
}

func TestAQuarantineOutlastsAPauseAboveIt(t *testing.T) {
	l := newLoner()
	o, custody := l.admit()
	quarantine := Pause{Quarantine: l.gate.quarantineOf(o)}
	o.Meta.GetAnnotations()[keys.Pause()] = Pauses{quarantine, {By: "ann", Until: time.Unix(-1, 0)}}.String()
	if v, _ := custody.Next(o, l.clock()); v.Action != EndPause || v.Pause == nil || *v.Pause != quarantine {
		t.Errorf("the verdict is %+v", v)
	}
}
