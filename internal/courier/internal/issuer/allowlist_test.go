package issuer

import (
	"errors"
	"strings"
	"testing"
)

func TestAllowlist(t *testing.T) {
	c, err := NewClient([]string{"https://login.example/realms/a/", " http://127.0.0.1:8080 "})
	if err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]bool{
		"https://login.example/realms/a":                  true,
		"https://login.example/realms/a/token":            true,
		"HTTPS://Login.Example:443/realms/a/token?v=2":    true,
		"https://login.example/realms/%61/token":          true,
		"http://127.0.0.1:8080/anything":                  true,
		"http://127.0.0.1:8080":                           true,
		"http://127.0.0.1:8081/token":                     false,
		"http://127.0.0.1/token":                          false,
		"http://login.example/realms/a/token":             false,
		"http://login.example:443/realms/a/token":         false,
		"https://login.example.other.example/realms/a":    false,
		"https://log\u0130n.example/realms/a/token":       false,
		"https://login.example/realms/ab/token":           false,
		"https://login.example/realms/A/token":            false,
		"https://login.example/realms":                    false,
		"https://login.example?/realms/a":                 false,
		"https://login.example//realms/a":                 false,
		"https://user@login.example/realms/a/token":       false,
		"https://login.example@other.example/realms/a":    false,
		"https://login.example/realms/a/../b/token":       false,
		"https://login.example/realms/a/./token":          false,
		"https://login.example/realms/a/%2e%2E/b/token":   false,
		"https://login.example/realms/a/..;x/b/token":     false,
		"https://login.example/realms/a/x%2f..%2f..%2fb":  false,
		"https://login.example/realms%2Fa/token":          false,
		"https://login.example/realms%2Fa/to ken":         false,
		"https://login.example/realms/a/%252e%252e/token": false,
		`https://login.example/realms/a/..\b/token`:       false,
		"https://login.example/realms/a/%5Cb":             false,
		"https://login.example/realms/a#x":                false,
		"login.example/realms/a":                          false,
		"":                                                false,
	} {
		for _, credentials := range []Credentials{{TokenURL: url}, {TokenURL: "http://127.0.0.1:8080", RevocationURL: url}} {
			if url == "" && credentials.TokenURL != "" {
				continue // revocationURL is optional
			}
			err := c.Check(credentials)
			if (err == nil) != want || err != nil && (!errors.Is(err, ErrNotAllowed) || strings.Contains(err.Error(), "example")) {
				t.Errorf("%+v: got %v, want allowed to be %t and the URL not quoted", credentials, err, want)
			}
		}
	}
}

func TestRefusesABadAllowlist(t *testing.T) {
	for _, url := range []string{"", "login.example", "ftp://login.example", "https://a:hunter2@login.example", "https://login.example/a/..", "https://login.example?x"} {
		if _, err := NewClient([]string{url}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", url, err)
		}
	}
}
