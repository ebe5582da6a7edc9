package pause

import (
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
)

func TestNobodyEndsOrShortensAnothersPause(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	pause := func(by string, length time.Duration) Request {
		r := Request{Pause: format.Pause{By: by}, Now: now}
		if length > 0 {
			r.Until = now.Add(length)
		}
		return r
	}
	resume := func(by string) Request { return Request{Pause: format.Pause{By: by}, Resume: true, Now: now} }
	const quarantine = `{"by":"prod/a","quarantine":{"environment":"prod","version":"v1","content":"x"}}`
	for name, c := range map[string]struct {
		before   string
		requests []Request
		after    string
	}{
		"the longest is at the top": {"", []Request{pause("ann", time.Hour), pause("bob", 0)}, `{"by":"bob","others":[{"by":"ann","until":"2030-01-01T01:00:00Z"}]}`},
		"one user cannot shorten":   {"", []Request{pause("ann", 0), pause("ann", time.Second)}, `{"by":"ann"}`},
		"but can extend":            {"", []Request{pause("ann", time.Second), pause("ann", time.Hour)}, `{"by":"ann","until":"2030-01-01T01:00:00Z"}`},
		"a resume ends one's own":   {"", []Request{pause("ann", 0), pause("bob", 0), resume("ann"), resume("ann")}, `{"by":"bob"}`},
		"and leaves an annotation":  {"migration", []Request{pause("ann", time.Hour), resume("ann")}, `{"reason":"migration"}`},
		"unless it means that":      {"migration", []Request{resume("ann")}, ""},
		"or a quarantine":           {quarantine, []Request{pause("ann", 0), resume("bob")}, `{"by":"ann"}`},
		"which outlasts a pause":    {quarantine, []Request{pause("ann", time.Hour), resume("ann")}, quarantine},
		"force ends all":            {quarantine, []Request{pause("ann", 0), {Resume: true, Force: true, Now: now}}, ""},
		"what has run out goes":     {`{"by":"ann","until":"2029-01-01T00:00:00Z"}`, []Request{pause("bob", 0)}, `{"by":"bob"}`},
	} {
		got := c.before
		for _, r := range c.requests {
			if next, changed := r.Apply(format.ParsePauses(got), ""); changed {
				got = next.String()
			}
		}
		if got != c.after {
			t.Errorf("%s: got %s, want %s", name, got, c.after)
		}
	}
}
