package crash

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

func TestOnlyAnObjectInCrashAfterCrashIsGuilty(t *testing.T) {
	for name, c := range map[string]struct {
		crashes []format.CrashNote
		guilty  []string
	}{
		"alone in one":         {[]format.CrashNote{{Reconciling: []string{"a"}, Alone: true}}, nil},
		"alone in the second":  {[]format.CrashNote{{Reconciling: []string{"a", "b"}}, {Reconciling: []string{"a"}, Alone: true}}, []string{"a"}},
		"in company twice":     {[]format.CrashNote{{Reconciling: []string{"a", "b"}}, {Reconciling: []string{"a", "c"}}}, nil},
		"in company each time": {[]format.CrashNote{{Reconciling: []string{"a", "b"}}, {Reconciling: []string{"a", "c"}}, {Reconciling: []string{"a", "d"}}}, []string{"a"}},
		"another is alone":     {[]format.CrashNote{{Reconciling: []string{"a"}, Alone: true}, {Reconciling: []string{"b"}, Alone: true}}, nil},
	} {
		var suspects []format.Suspect
		for _, d := range c.crashes {
			suspects = blame(suspects, &roster.InstanceLease{ID: "dead", Notes: roster.Notes{CrashNote: &d}})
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

func suspecting(version string, listed []format.Suspect) *Suspects {
	s := NewSuspects(version, time.Second)
	s.Update(listed, lease.Instant{})
	return s
}

func TestSuspectsRunOneAtATimeBesideOtherObjects(t *testing.T) {
	one, two := format.KeyOf("1"), format.KeyOf("2")
	listed := []format.Suspect{{Key: string(one[:]), Strikes: 1}, {Key: string(two[:]), Strikes: 1}}
	for name, endTurn := range map[string]func(*Suspects, *Subject){
		"the first ends": func(s *Suspects, first *Subject) { s.End(first) },
		"the first hangs": func(s *Suspects, _ *Subject) {
			s.Update(listed, lease.Instant{Monotonic: roster.StableAfter * time.Second})
		},
	} {
		woken, now := false, lease.Instant{}
		first, second, other := &Subject{Key: one}, &Subject{Key: two, Wake: func() { woken = true }}, &Subject{Key: format.KeyOf("3")}
		s := suspecting("", listed)
		if !s.Begin(first, false, now) || s.Begin(second, false, now) || !s.Begin(other, false, now) {
			t.Fatal("want the first suspect and the other object to run, and the second suspect to wait")
		}
		if endTurn(s, first); !woken || !s.Begin(second, false, now) {
			t.Errorf("%s, and the second does not get its turn", name)
		}
	}
}

func TestAnotherVersionGivesAGuiltyObjectATry(t *testing.T) {
	key := format.KeyOf("1")
	for version, want := range map[string]bool{"v1": true, "v2": false} {
		s := suspecting(version, []format.Suspect{{Key: string(key[:]), Strikes: guiltyStrikes, Version: "v2"}})
		if got := s.Begin(&Subject{Key: key}, false, lease.Instant{}); got != want {
			t.Errorf("after crashes of v2, %s runs it: %v", version, got)
		}
	}
}
