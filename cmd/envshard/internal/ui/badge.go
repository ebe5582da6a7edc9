package ui

import (
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

const (
	// colours is how many the style sheet has.
	colours = 10
	// badgeRest is how long the badge of an instance that has gone is not given to another.
	badgeRest = 10 * time.Minute
)

// A badge stands for an instance on every screen, with a letter and a colour.
// The zero badge stands for none.
type badge struct {
	ID     string
	number int
	seen   time.Time
}

// Letter counts as the columns of a spreadsheet do: A to Z, and then AA.
func (b badge) Letter() (letter string) {
	for n := b.number; n > 0; n = (n - 1) / 26 {
		letter = string(rune('A'+(n-1)%26)) + letter
	}
	return letter
}

func (b badge) Colour() int { return (b.number + colours - 1) % colours }

type badges map[format.Reference]badge

// assign returns a copy in which every instance has a badge. The default environment chooses first.
func (old badges) assign(environments []report.Environment, defaultEnvironment string, now time.Time) badges {
	all, taken := badges{}, map[int]bool{}
	maps.Copy(all, old)
	for _, b := range all {
		taken[b.number] = true
	}
	free := 1
	for _, e := range slices.SortedStableFunc(slices.Values(environments), func(a, b report.Environment) int {
		return trueFirst(a.Name == defaultEnvironment, b.Name == defaultEnvironment)
	}) {
		for _, i := range e.Instances {
			if i.Role == format.Keeping {
				continue
			}
			key := format.Reference{Environment: e.Name, Token: i.ID}
			b, known := all[key]
			if !known {
				for taken[free] {
					free++
				}
				b, taken[free] = badge{ID: i.ID, number: free}, true
			}
			b.seen = now
			all[key] = b
		}
	}
	maps.DeleteFunc(all, func(_ format.Reference, b badge) bool { return now.Sub(b.seen) > badgeRest })
	return all
}
