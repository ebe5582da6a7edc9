package history

import (
	"slices"
	"testing"
	"time"
)

// A script builds a history of the object "x", with times in seconds.
type script struct{ History }

func at(second int) time.Time { return time.Unix(int64(1000+second), 0) }

func x(version uint64) Copy {
	return Copy{Name: "x", Version: version, Claim: "prod/t", Finalizer: true}
}

func (s *script) note(second int, kind Kind, process string) {
	s.Add(Event{At: at(second), Kind: kind, Process: process, Run: process})
}

func (s *script) run(process string, from, to int, saw Copy) {
	s.Add(Event{At: at(from), Kind: Began, Process: process, Run: process, Saw: saw})
	s.note(to, Ended, process)
}

func (s *script) write(process string, began, landed int, version uint64) {
	s.note(began, Writing, process)
	s.note(landed, Wrote, process)
	s.Writes = append(s.Writes, Write{Process: process, Run: process, Span: Span{at(landed), at(landed)}, Result: x(version)})
}

func (s *script) freeze(process string, from, to int) {
	s.note(from, Frozen, process)
	s.note(to, Thawed, process)
}

func (s *script) removeFinalizer(process string, second int) {
	result := x(9)
	result.Terminating = true
	s.Writes = append(s.Writes, Write{Process: process, Span: Span{at(second), at(second)}, TouchesFinalizer: true, Result: result})
}

func TestCheck(t *testing.T) {
	terminating := x(2)
	terminating.Terminating = true
	for _, c := range []struct {
		name string
		play func(*script)
		want []string
	}{
		{"owners take turns", func(s *script) { s.run("a", 1, 3, x(1)); s.write("a", 2, 2, 2); s.run("b", 4, 5, x(2)) }, nil},
		{"runs overlap", func(s *script) { s.run("a", 1, 3, x(1)); s.run("b", 2, 5, x(1)) }, []string{"G1"}},
		{"a run under another's claim", func(s *script) { s.run("laptop", 1, 3, x(1)) }, []string{"G1"}},
		{"a frozen run writes nothing", func(s *script) { s.run("a", 1, 30, x(1)); s.freeze("a", 2, 20); s.run("b", 15, 16, x(1)) }, nil},
		{"a frozen run wakes and writes", func(s *script) {
			s.run("a", 1, 30, x(1))
			s.freeze("a", 2, 20)
			s.run("b", 15, 16, x(1))
			s.write("a", 21, 21, 2)
		}, []string{"G1", "G5"}},
		{"a write sent before a freeze lands late", func(s *script) {
			s.run("a", 1, 30, x(1))
			s.freeze("a", 3, 20)
			s.run("b", 15, 16, x(1))
			s.write("a", 2, 21, 2)
		}, nil},
		{"a cancelled run writes", func(s *script) {
			s.run("a", 1, 30, x(1))
			s.note(8, Cancelled, "a")
			s.run("b", 15, 16, x(1))
			s.write("a", 21, 21, 2)
		}, []string{"G1", "G5"}},
		{"a write in a silence", func(s *script) {
			s.run("a", 1, 3, x(1))
			s.write("a", 2, 2, 2)
			s.Silences = []Span{{at(0), at(9)}}
		}, []string{"G2"}},
		{"a stranger removes the finalizer", func(s *script) { s.run("a", 1, 2, terminating); s.removeFinalizer("laptop", 3) }, []string{"G2"}},
		{"the finalizer goes after cleanup", func(s *script) { s.run("a", 1, 2, terminating); s.removeFinalizer("a", 3) }, nil},
		{"the finalizer goes during cleanup", func(s *script) { s.run("a", 1, 4, terminating); s.removeFinalizer("a", 3) }, []string{"G3"}},
		{"a run without the finalizer", func(s *script) { s.run("a", 1, 2, Copy{Name: "x", Claim: "prod/t"}) }, []string{"G3"}},
		{"gone without cleanup", func(s *script) { s.run("a", 1, 2, x(1)); s.Gone = []string{"x"} }, []string{"G3"}},
		{"an owner comes too late", func(s *script) {
			s.run("a", 20, 21, x(1))
			s.Demands = []Demand{{Object: "x", Span: Span{at(0), at(10)}}}
		}, []string{"G4"}},
		{"a new owner has an old copy", func(s *script) { s.run("a", 1, 3, x(1)); s.write("a", 2, 2, 2); s.run("b", 4, 5, x(1)) }, []string{"G5"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &script{History{Margin: time.Second, Claims: map[uint64]string{1: "prod/t", 2: "prod/t"}}}
			for process, environment := range map[string]string{"a": "prod", "b": "prod", "laptop": "laptop"} {
				s.Add(Event{Kind: Started, Process: process, Environment: environment})
			}
			c.play(s)
			var got []string
			for _, v := range s.Check() {
				got = append(got, v.Guarantee)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", s.Check(), c.want)
			}
		})
	}
}
