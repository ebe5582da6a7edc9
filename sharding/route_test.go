package sharding

import (
	"slices"
	"strings"
	"testing"
	"unicode"
)

func TestRoutesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string][]string{
		"":                   nil,
		" , ":                nil,
		"laptop,":            {"laptop"},
		" Laptop , PROD\r\n": {"laptop", "prod"},
	} {
		if got, err := ParseRoute(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q is read as %q, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{
		"laptop;prod":               `"laptop;prod" is not a valid name`,
		"prod,jane.doe,laptop":      `"jane.doe" is not a valid name`,
		strings.Repeat("a,", 50000): "longer than 1024 bytes",
	} {
		if _, err := ParseRoute(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v, want %s", quote(text), err, cause)
		}
	}
}

func FuzzRoute(f *testing.F) {
	for _, seed := range []string{"", "prod", " Laptop , PROD ", "laptop,", "laptop;prod", "-", "\x1b[2J", "İ,K", strings.Repeat("\xff", 2000)} {
		f.Add(seed)
	}
	view := rosterOf(leasesOf("prod", Working)...).View("prod", profile, at(0))
	f.Fuzz(func(t *testing.T, text string) {
		names, err := ParseRoute(text)
		route := view.Resolve(object(keys.Route, text), at(0))
		if route.unreadable != (err != nil) {
			t.Fatalf("ParseRoute says %v, and Resolve %+v", err, route)
		}
		if err != nil {
			if message := err.Error(); len(message) > 1024 || strings.ContainsFunc(message, unicode.IsControl) {
				t.Fatalf("the message is not fit for an Event or a terminal: %q", message)
			}
			return
		}
		if again, err := ParseRoute(strings.Join(names, ",")); err != nil || !slices.Equal(again, names) {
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
