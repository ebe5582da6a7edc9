package issuer

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

// lifetime is the shorter of expires_in and, for a JWT, what the token itself
// says. Servers send zero and negative numbers for "never", so those, like no
// number at all, mean unknown.
func lifetime(token *oauth2.Token) time.Duration {
	// Token.Expiry counts from the reply's arrival, and ExpiresIn is left unset.
	// The raw field is a number or a string, depending on the encoding.
	n, _ := strconv.ParseFloat(fmt.Sprint(token.Extra("expires_in")), 64)
	stated, claimed := seconds(n), JWTLifetime(token.AccessToken)
	if stated == 0 || claimed != 0 && claimed < stated {
		return claimed
	}
	return stated
}

// JWTLifetime is the time from a token's "iat" to its "exp", which no
// difference between clocks affects. It is 0 for any other kind of token. The
// signature is not checked: the result only ever schedules a refresh.
func JWTLifetime(token string) time.Duration {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return 0
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil {
		return 0
	}
	var claims struct {
		Issued float64 `json:"iat"`
		Expiry float64 `json:"exp"`
	}
	if json.Unmarshal(payload, &claims) != nil || claims.Expiry == 0 {
		return 0
	}
	if claims.Issued == 0 {
		claims.Issued = float64(time.Now().Unix())
	}
	return seconds(claims.Expiry - claims.Issued)
}

// seconds converts without overflow, and gives 0 for what is not positive.
func seconds(n float64) time.Duration {
	if n > 0 {
		return time.Duration(min(n, math.MaxUint32) * float64(time.Second))
	}
	return 0
}
