package format

import (
	"errors"
	"strings"
	"testing"
)

func TestTablesThatWouldGiveAPartitionTwoOwnersAreRefused(t *testing.T) {
	for seats, cause := range map[string]string{
		`{"id":"a","partitions":"0-9"},{"id":"b","partitions":"9"}`: "listed twice",
		`{"id":"a","partitions":"0-9","draining":"9"}`:              "listed twice",
		`{"id":"a"},{"id":"a"}`:                                     "repeated",
		`{"id":"a","drainAt":2}`:                                    "yet to come",
		`{"id":"a","partitions":"0-256"}`:                           "not a range",
	} {
		_, err := Decode[EnvironmentRecord](`{"format":1,"table":{"sequence":1,"seats":[` + seats + `]}}`)
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v, want %q", seats, err, cause)
		}
	}
}

func TestANewerFormatIsToldFromAMalformedOne(t *testing.T) {
	for data, newer := range map[string]bool{
		`{"format":2}`:                       true,
		`{"table":["reshaped"],"format":2}`:  true,
		`{"table":["reshaped"],"format":1}`:  false,
		`{"table":{"sequence":1},"format":2`: false,
		`{}`:                                 false,
		``:                                   false,
	} {
		if _, err := Decode[EnvironmentRecord](data); err == nil || errors.Is(err, ErrNewerFormat) != newer {
			t.Errorf("%s gives %v", data, err)
		}
	}
}
