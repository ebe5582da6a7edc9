package ui

import (
	"testing"
	"time"
)

func TestOnlyOurOwnTimesAreMadeLocal(t *testing.T) {
	at := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	const quoted = ". The error: it expired at 2020-01-02T03:04:05Z"
	if got, want := localTimes("It has failed since 2020-01-02T03:04:05Z"+quoted), "It has failed since "+at.Local().Format(time.DateTime)+quoted; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
