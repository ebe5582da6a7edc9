package decision_test

import (
	"slices"
	"strings"
	"testing"
	"unicode"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

func FuzzRoute(f *testing.F) {
	for _, seed := range []string{"", "prod", " Laptop , PROD ", "laptop,", "laptop;prod", "-", "\x1b[2J", "İ,K", strings.Repeat("\xff", 2000)} {
		f.Add(seed)
	}
	view := decision.NewView(protocoltest.RosterOf(protocoltest.LeasesOf("prod", format.Working)...), "prod", protocoltest.Profile, protocoltest.At(0))
	f.Fuzz(func(t *testing.T, text string) {
		names, err := format.ParseRoute(text)
		route := view.Resolve(protocoltest.Object(protocoltest.Keys.Route, text), protocoltest.At(0))
		if unreadable := decision.Decide(protocoltest.Object(protocoltest.Keys.Route, text), view, protocoltest.At(0)).Problem == decision.UnreadableRoute; unreadable != (err != nil) {
			t.Fatalf("ParseRoute says %v, and Resolve %+v", err, route)
		}
		if err != nil {
			if message := err.Error(); len(message) > 1024 || strings.ContainsFunc(message, unicode.IsControl) {
				t.Fatalf("the message is not fit for an Event or a terminal: %q", message)
			}
			return
		}
		if again, err := format.ParseRoute(strings.Join(names, ",")); err != nil || !slices.Equal(again, names) {
			t.Fatalf("%q is read again as %q, %v", names, again, err)
		}
		want := "prod"
		if len(names) > 0 && !slices.Contains(names, "prod") {
			want = names[len(names)-1]
		}
		if route.Environment != want {
			t.Fatalf("%q resolves to %q, want %q", names, route.Environment, want)
		}
	})
}
