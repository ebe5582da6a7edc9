package issuer

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/oauth2"
)

// shortfall words how a token differs from what a consumer of the request expects.
// It has no text of the server's: scopes are named as the request has them.
func shortfall(token *oauth2.Token, request Request) string {
	var clauses []string
	// Some issuers leave the type out, although RFC 6749 requires it.
	if kind := strings.TrimSpace(token.TokenType); kind != "" && !strings.EqualFold(kind, "Bearer") {
		name := "an unknown one"
		for _, registered := range []string{"DPoP", "PoP", "MAC", "N_A"} {
			if strings.EqualFold(kind, registered) {
				name = registered
			}
		}
		clauses = append(clauses, "its type is "+name+", not Bearer")
	}

	// A reply without a scope grants what was asked for.
	text, _ := token.Extra("scope").(string)
	granted := slices.Concat(strings.Fields(text), strings.Fields(strings.ReplaceAll(text, ",", " ")))
	var has, lacks []string
	for _, scope := range request.Scopes {
		// Microsoft's "RESOURCE/.default" stands for whichever scopes the client has.
		if len(granted) == 0 || slices.Contains(granted, scope) || strings.HasSuffix(scope, "/.default") {
			has = append(has, scope)
		} else {
			lacks = append(lacks, scope)
		}
	}
	if len(lacks) > 0 {
		clauses = append(clauses, fmt.Sprintf("it has the scopes %q, and lacks %q", has, lacks))
	}
	return strings.Join(clauses, ", and ")
}
