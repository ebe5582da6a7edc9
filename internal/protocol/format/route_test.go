package format

import (
	"slices"
	"strings"
	"testing"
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
			t.Errorf("%s gives %v, want %s", Quote(text), err, cause)
		}
	}
}
