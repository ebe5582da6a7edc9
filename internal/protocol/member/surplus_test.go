package member

import (
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/planner"
)

func TestAnInstanceBeyondTheLastPartitionSaysSoOnce(t *testing.T) {
	var lines []string
	r := &runner{member: New(Config{Operator: "op", Environment: "prod"})}
	r.Log = funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{})
	var candidates []planner.Candidate
	for count := 1; count <= format.PartitionCount+1; count++ {
		if len(lines) > 0 {
			t.Fatalf("with %d instances it logs %q", count-1, lines)
		}
		// The newest has no partition until a peer has drained one.
		r.member.setID(strconv.Itoa(count))
		candidates = append(candidates, planner.Candidate{ID: r.member.id, Eligible: true})
		table := &r.member.environment.Data.Table
		*table = planner.Plan(*table, candidates, nil)
		r.logSurplus()
		r.logSurplus()
	}
	if len(lines) != 1 || !strings.Contains(lines[0], "at most 256 instances") {
		t.Errorf("it logs %q", lines)
	}
}
