package issuer

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

var errExpired = errors.New("the issuer gave a token that has expired: check its cache and its clock")

// lifetime is the shorter of expires_in and, for a JWT, the time that it has
// left: an issuer's cache can repeat expires_in for as long as it keeps the
// token. Servers send zero and negative numbers for "never", so those, like no
// number at all, mean unknown, and give 0.
func lifetime(token *oauth2.Token, reply http.Header) (time.Duration, error) {
	// Token.Expiry counts from the reply's arrival, and ExpiresIn is left unset.
	// The raw field is a number or a string, depending on the encoding.
	stated := seconds(number(fmt.Sprint(token.Extra("expires_in"))))
	_, expiry := jwtTimes(token.AccessToken)
	if expiry <= 0 {
		return stated, nil
	}

	// Either clock may be wrong, this machine's or the issuer's. So the token has
	// expired only if both say so, and otherwise the one that gives less time counts.
	left := seconds(expiry - float64(time.Now().UnixMilli())/1000)
	if date, err := http.ParseTime(reply.Get("Date")); err == nil {
		left = shortest(left, seconds(expiry-float64(date.Unix())-number(reply.Get("Age"))))
	}
	if left == 0 {
		return 0, errExpired
	}
	return shortest(left, shortest(stated, JWTLifetime(token.AccessToken))), nil
}

// shortest takes 0 for unknown.
func shortest(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// JWTLifetime is the time from a token's "iat" to its "exp", which no
// difference between clocks affects. It is 0 for any other kind of token.
func JWTLifetime(token string) time.Duration {
	issued, expiry := jwtTimes(token)
	return seconds(expiry - cmp.Or(issued, float64(time.Now().Unix())))
}

// jwtTimes returns "iat" and "exp", each 0 if the token has none. The signature
// is not checked: the result only ever schedules a refresh.
func jwtTimes(token string) (issued, expiry float64) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return 0, 0
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil {
		return 0, 0
	}
	var claims map[string]json.RawMessage
	if json.Unmarshal(payload, &claims) != nil {
		return 0, 0
	}
	return number(string(claims["iat"])), number(string(claims["exp"]))
}

// number reads a number that may be quoted, and gives 0 for anything else.
func number(text string) float64 {
	n, err := strconv.ParseFloat(strings.Trim(text, `" `), 64)
	if err != nil || math.IsNaN(n) {
		return 0
	}
	return n
}

// seconds converts without overflow, and gives 0 for what is not positive.
func seconds(n float64) time.Duration {
	if n > 0 {
		return time.Duration(min(n, math.MaxUint32) * float64(time.Second))
	}
	return 0
}
