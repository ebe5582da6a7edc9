package format

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestAKillBetweenAnyTwoBytesBlamesNobodyElse(t *testing.T) {
	log := &terminationLog{}
	note := NewCrashNoteWriter(log)
	note.SetLeaseName("op.prod.a")
	note.Unlist(note.List(KeyOf("over")))
	log.afterEachByte = func() {
		if d, ok := ReadCrashNote(string(log.text)); !ok || (len(d.Reconciling) > 0 && d.Reconciling[0] != keyText("running")) {
			t.Fatalf("the note blames %q, whole: %v", d.Reconciling, ok)
		}
	}
	note.List(KeyOf("running"))
	if d, _ := ReadCrashNote(string(log.text)); d.LeaseName != "op.prod.a" || !d.Alone || len(d.Reconciling) != 1 {
		t.Errorf("got %+v", d)
	}
}

func TestANoteThatIsCutOrOverwrittenProvesNothing(t *testing.T) {
	log := &terminationLog{}
	note := NewCrashNoteWriter(log)
	note.SetLeaseName("op.prod.a")
	whole, _, _ := strings.Cut(string(log.text), noteLeader)
	for cut := 1; cut <= len(whole); cut++ {
		for _, text := range []string{whole[cut:], whole[:len(whole)-cut], strings.Repeat("x", cut) + whole[cut:]} {
			if _, ok := ReadCrashNote(text); ok {
				t.Fatalf("%q counts as a note", text)
			}
		}
	}
}

func TestTheLeaderCountsAsBusyUnlessTheNoteSaysOtherwise(t *testing.T) {
	log := &terminationLog{}
	note := NewCrashNoteWriter(log)
	for _, busy := range []bool{true, false} {
		note.MarkLeaderBusy(busy)
		if d, _ := ReadCrashNote(string(log.text)); d.LeaderBusy != busy {
			t.Errorf("it was marked %t, and is read as %t", busy, d.LeaderBusy)
		}
	}
	for length := noteEndAt + len(noteEnd); length < len(log.text); length++ {
		if d, ok := ReadCrashNote(string(log.text[:length])); !ok || !d.LeaderBusy {
			t.Errorf("cut to %d bytes, the note is read as %+v", length, d)
		}
	}
}

func TestANoteThatOverflowsBlamesNobodyAndStillKnowsItsPartitions(t *testing.T) {
	log := &terminationLog{}
	note := NewCrashNoteWriter(log)
	var slots []uint8
	for i := range CrashNoteSlots + 1 {
		note.MarkBusy(Partition(i), true)
		slots = append(slots, note.List(KeyOf(types.UID(fmt.Sprint(i)))))
	}
	if d, ok := ReadCrashNote(string(log.text)); !ok || d.Reconciling != nil || d.Busy.String() != "0-64" {
		t.Errorf("got %+v", d)
	}
	note.Unlist(slots[CrashNoteSlots])
	if d, _ := ReadCrashNote(string(log.text)); len(d.Reconciling) != CrashNoteSlots || d.Alone {
		t.Errorf("with room again, it blames %d", len(d.Reconciling))
	}
}

func FuzzCrashNote(f *testing.F) {
	log := &terminationLog{}
	note := NewCrashNoteWriter(log)
	note.List(KeyOf("x"))
	f.Add(string(log.text))
	f.Add("panic: something")
	f.Fuzz(func(t *testing.T, message string) {
		if d, _ := ReadCrashNote(message); slices.ContainsFunc(d.Reconciling, func(key string) bool { return !IsLabel(key) }) {
			t.Errorf("a Lease would get the keys %q", d.Reconciling)
		}
	})
}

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

func keyText(uid types.UID) string { key := KeyOf(uid); return string(key[:]) }
