package issuer

import (
	"fmt"
	"strings"
)

// Credentials identify an OAuth2 client to its authorization server.
type Credentials struct {
	ClientID, ClientSecret string
	TokenURL               string
	// RevocationURL is empty if the server revokes nothing.
	RevocationURL string
}

// ReadCredentials reads a Secret's data. With an error it still returns what it found.
func ReadCredentials(data map[string][]byte) (Credentials, error) {
	c := Credentials{
		ClientID: strings.TrimSpace(string(data["clientID"])),
		// A space may be part of a secret. A line end is left by echo or an editor.
		ClientSecret:  strings.TrimRight(string(data["clientSecret"]), "\r\n"),
		TokenURL:      strings.TrimSpace(string(data["tokenURL"])),
		RevocationURL: strings.TrimSpace(string(data["revocationURL"])),
	}
	for _, field := range [][2]string{{"clientID", c.ClientID}, {"clientSecret", c.ClientSecret}, {"tokenURL", c.TokenURL}} {
		if field[1] == "" {
			return c, fmt.Errorf("the key %s is missing or empty", field[0])
		}
	}
	return c, nil
}
