package controller

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestACanarysPlanAsPeopleTypeIt(t *testing.T) {
	_, c, err := typed(t, "--environment=next", "ENVSHARD_CANARY_STEPS= 1%, 10 ,100\r\n", "--canary-interval=2M", "--canary-namespace=Team-B ", "--canary-selector=tier = Test")
	if p := c.Offer; err != nil || !slices.Equal(p.Steps, []int{1, 10, 100}) || p.Interval.Duration != 2*time.Minute || p.Namespace != "team-b" || p.Selector != "tier=Test" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestAPlanThatCannotBeMeantIsRefused(t *testing.T) {
	for line, want := range map[string]string{
		"--canary-steps=50,10":                                              "higher than the one before",
		"--canary-steps=0,10":                                               "begin above 0",
		"ENVSHARD_CANARY_STEPS=half":                                        `ENVSHARD_CANARY_STEPS: "half" is not a whole number`,
		"--canary-namespace=team-b":                                         "need --canary-steps",
		"--canary-steps=10 --canary-namespace=a,b":                          `"a,b" is not the name of a namespace`,
		"--canary-steps=10 --canary-selector=guestbook.envshard.dev/holder": "changes when an object moves",
		"--canary-steps=10 --environment=prod":                              `"prod" is the default environment`,
		"--canary-steps=10 ENVSHARD_LENT_TO=next":                           "would get objects that were not lent",
	} {
		t.Run(line, func(t *testing.T) {
			if _, _, err := typed(t, strings.Fields("--environment=next "+line)...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %s", err, want)
			}
		})
	}
}
