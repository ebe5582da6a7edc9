package sharding

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/lease"
)

// A terminationLog stores one byte at a time, and shows each state to afterEachByte.
type terminationLog struct {
	text          []byte
	afterEachByte func()
}

func (l *terminationLog) WriteAt(data []byte, at int64) (int, error) {
	for i, b := range data {
		if int(at)+i == len(l.text) {
			l.text = append(l.text, 0)
		}
		if l.text[int(at)+i] = b; l.afterEachByte != nil {
			l.afterEachByte()
		}
	}
	return len(data), nil
}

func keyText(uid types.UID) string { key := keyOf(uid); return string(key[:]) }

func TestAKillBetweenAnyTwoBytesBlamesNobodyElse(t *testing.T) {
	log := &terminationLog{}
	note := newNoteWriter(log)
	note.name("op.prod.a")
	note.unlist(note.list(keyOf("over")))
	log.afterEachByte = func() {
		if d, ok := readNote(string(log.text)); !ok || (len(d.reconciling) > 0 && d.reconciling[0] != keyText("running")) {
			t.Fatalf("the note blames %q, whole: %v", d.reconciling, ok)
		}
	}
	note.list(keyOf("running"))
	if d, _ := readNote(string(log.text)); d.leaseName != "op.prod.a" || !d.alone || len(d.reconciling) != 1 {
		t.Errorf("got %+v", d)
	}
}

func TestANoteThatIsCutOrOverwrittenProvesNothing(t *testing.T) {
	log := &terminationLog{}
	note := newNoteWriter(log)
	note.name("op.prod.a")
	whole := string(log.text)
	for cut := 1; cut <= len(whole); cut++ {
		for _, text := range []string{whole[cut:], whole[:len(whole)-cut], strings.Repeat("x", cut) + whole[cut:]} {
			if _, ok := readNote(text); ok {
				t.Fatalf("%q counts as a note", text)
			}
		}
	}
}

func TestANoteThatOverflowsBlamesNobodyAndStillKnowsItsPartitions(t *testing.T) {
	log := &terminationLog{}
	a := activity{note: newNoteWriter(log)}
	var slots []uint8
	for i := range noteSlots + 1 {
		a.countReconcile(Partition(i), +1, lease.Instant{})
		slots = append(slots, a.note.list(keyOf(types.UID(fmt.Sprint(i)))))
	}
	if d, ok := readNote(string(log.text)); !ok || d.reconciling != nil || d.busy.String() != "0-64" {
		t.Errorf("got %+v", d)
	}
	a.note.unlist(slots[noteSlots])
	if d, _ := readNote(string(log.text)); len(d.reconciling) != noteSlots || d.alone {
		t.Errorf("with room again, it blames %d", len(d.reconciling))
	}
}

func TestOnlyAnObjectInCrashAfterCrashIsGuilty(t *testing.T) {
	for name, c := range map[string]struct {
		crashes []death
		guilty  []string
	}{
		"alone in one":         {[]death{{reconciling: []string{"a"}, alone: true}}, nil},
		"alone in the second":  {[]death{{reconciling: []string{"a", "b"}}, {reconciling: []string{"a"}, alone: true}}, []string{"a"}},
		"in company twice":     {[]death{{reconciling: []string{"a", "b"}}, {reconciling: []string{"a", "c"}}}, nil},
		"in company each time": {[]death{{reconciling: []string{"a", "b"}}, {reconciling: []string{"a", "c"}}, {reconciling: []string{"a", "d"}}}, []string{"a"}},
		"another is alone":     {[]death{{reconciling: []string{"a"}, alone: true}, {reconciling: []string{"b"}, alone: true}}, nil},
	} {
		var suspects []suspect
		for _, d := range c.crashes {
			suspects = blame(suspects, &instance{id: "dead", death: &d})
		}
		var guilty []string
		for _, s := range suspects {
			if s.Strikes >= guiltyStrikes {
				guilty = append(guilty, s.Key)
			}
		}
		if !slices.Equal(guilty, c.guilty) {
			t.Errorf("%s: %q are guilty, want %q", name, guilty, c.guilty)
		}
	}
}

func suspecting(version string, suspects ...suspect) *gate {
	g := newGate(Config{LeaseDuration: leaseDuration, Version: version}, &View{suspects: suspects})
	g.updateTrials(lease.Instant{})
	return g
}

func TestSuspectsRunOneAtATimeBesideOtherObjects(t *testing.T) {
	for name, endTurn := range map[string]func(*gate, *Custody){
		"the first ends":  func(g *gate, first *Custody) { g.trials.end(first) },
		"the first hangs": func(g *gate, _ *Custody) { g.updateTrials(lease.Instant{Monotonic: stableAfter * leaseDuration}) },
	} {
		woken, now := false, lease.Instant{}
		first, second, other := &Custody{key: keyOf("1")}, &Custody{key: keyOf("2"), wake: func() { woken = true }}, &Custody{key: keyOf("3")}
		g := suspecting("", suspect{Key: keyText("1"), Strikes: 1}, suspect{Key: keyText("2"), Strikes: 1})
		if !g.trials.begin(first, now) || g.trials.begin(second, now) || !g.trials.begin(other, now) {
			t.Fatal("want the first suspect and the other object to run, and the second suspect to wait")
		}
		if endTurn(g, first); !woken || !g.trials.begin(second, now) {
			t.Errorf("%s, and the second does not get its turn", name)
		}
	}
}

func TestAnotherVersionGivesAGuiltyObjectATry(t *testing.T) {
	for version, want := range map[string]bool{"v1": true, "v2": false} {
		g := suspecting(version, suspect{Key: keyText("1"), Strikes: guiltyStrikes, Version: "v2"})
		if got := g.trials.begin(&Custody{key: keyOf("1")}, lease.Instant{}); got != want {
			t.Errorf("after crashes of v2, %s runs it: %v", version, got)
		}
	}
}

func FuzzCrashNote(f *testing.F) {
	log := &terminationLog{}
	note := newNoteWriter(log)
	note.list(keyOf("x"))
	f.Add(string(log.text))
	f.Add("panic: something")
	f.Fuzz(func(t *testing.T, message string) {
		if d, _ := readNote(message); slices.ContainsFunc(d.reconciling, func(key string) bool { return !isLabel(key) }) {
			t.Errorf("a Lease would get the keys %q", d.reconciling)
		}
	})
}
