package report

import (
	"math/rand/v2"
	"strings"
	"testing"

	"envshard.dev/envshard/sharding"
)

// during returns one instance's side of a step of 100 seconds.
func during(objects, failing int, c sharding.Counts) Side {
	c.Milliseconds = 100_000
	return Side{Instances: 1, Objects: objects, Failing: failing, counts: c, total: c, Rates: ratesOf(c, c.Milliseconds)}
}

func TestWhatMakesACanaryWorse(t *testing.T) {
	type counts = sharding.Counts
	idle, arrived := counts{}, counts{Reconciles: 20, Writes: 60}
	atWar := during(20, 0, arrived)
	atWar.Wars = 1
	for what, c := range map[string]struct {
		before, theirs, ours Side
		want                 string
	}{
		"it rewrites what arrives":       {during(2000, 0, idle), during(1980, 0, idle), during(20, 0, arrived), ""},
		"it has no object":               {during(20, 0, idle), during(20, 0, idle), during(0, 0, idle), ""},
		"it got the one broken object":   {during(2000, 1, idle), during(1980, 0, idle), during(20, 1, counts{Reconciles: 33, Errors: 14, NewErrors: 1}), ""},
		"it has all, broken ones too":    {during(2000, 90, idle), during(0, 0, idle), during(2000, 90, counts{Reconciles: 3000, Errors: 1090, NewErrors: 90}), ""},
		"an outage fails both":           {during(2000, 0, idle), during(1980, 1980, counts{Reconciles: 9000, Errors: 9000, NewErrors: 1980}), during(20, 20, counts{Reconciles: 200, Errors: 200, NewErrors: 20}), ""},
		"it got the one busy object":     {during(2000, 0, counts{Writes: 1000}), during(1980, 0, idle), during(20, 0, counts{Reconciles: 1100, Writes: 1100}), ""},
		"its conflicts pass":             {during(2000, 0, idle), during(1980, 0, idle), during(20, 0, counts{Reconciles: 40, Errors: 20}), ""},
		"one object fails only there":    {during(2000, 1, idle), during(1980, 1, idle), during(20, 1, arrived), "1 of its 20 objects keep failing"},
		"all fail, and some did before":  {during(2000, 600, idle), during(1980, 594, idle), during(20, 20, arrived), "20 of its 20 objects keep failing"},
		"it has all, and all fail":       {during(2000, 90, idle), during(0, 0, idle), during(2000, 2000, arrived), "keep failing"},
		"each succeeds only on a retry":  {during(2000, 0, idle), during(1980, 0, idle), during(20, 0, counts{Reconciles: 40, Errors: 20, NewErrors: 20}), "20 of 40 reconciles failed"},
		"it writes in a loop":            {during(2000, 0, counts{Writes: 2000}), during(1980, 0, counts{Writes: 1980}), during(20, 0, counts{Reconciles: 500, Writes: 500}), "writes a minute"},
		"somebody undoes what it writes": {during(2000, 0, idle), during(1980, 0, idle), atWar, "1 write war"},
	} {
		step := Comparison{Canary: c.ours, Default: c.theirs}
		if got := worse(c.before.baseline(), step, step); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", what, got, c.want)
		}
	}
}

func TestACanaryHangsIfItGetsObjectsAndEndsNoReconcile(t *testing.T) {
	none, some := sharding.Counts{}, sharding.Counts{Reconciles: 20}
	for what, c := range map[string]struct {
		before int
		step   Side
		want   bool
	}{
		"it has no object":                {0, Side{}, false},
		"its one object is paused":        {0, Side{Objects: 1, paused: 1}, false},
		"it reconciles what arrives":      {0, Side{Objects: 20, counts: some, total: some}, false},
		"it rests, with nothing new":      {20, Side{Objects: 20, counts: none, total: some}, false},
		"it has never ended a reconcile":  {20, Side{Objects: 20}, true},
		"a rollback cancelled its former": {0, Side{Objects: 20, counts: none, total: some}, true},
	} {
		if why := hangs(Side{Objects: c.before}, c.step); (why != "") != c.want {
			t.Errorf("%s: got %q", what, why)
		}
	}
}

func TestACanaryMayRewriteMuchIfItThenRests(t *testing.T) {
	theirs := during(1980, 0, sharding.Counts{})
	step, late := Comparison{Canary: during(20, 0, sharding.Counts{Reconciles: 20, Writes: 600}), Default: theirs}, Comparison{Canary: during(20, 0, sharding.Counts{Writes: 4}), Default: theirs}
	if why := worse(theirs.baseline(), step, late); why != "" {
		t.Error(why)
	}
}

func TestChanceSeldomMakesAnEqualCanaryWorse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// One object in 50 is broken, one reconcile in 20 fails once, and one in 2 writes.
	draw := func(objects int) Side {
		c, failing := sharding.Counts{}, 0
		for range objects {
			if c.Reconciles++; random.IntN(50) == 0 {
				failing, c.Reconciles, c.Errors, c.NewErrors = failing+1, c.Reconciles+13, c.Errors+14, c.NewErrors+1
			} else if random.IntN(20) == 0 {
				c.Reconciles, c.Errors, c.NewErrors = c.Reconciles+1, c.Errors+1, c.NewErrors+1
			}
			c.Writes += random.Int64N(2)
		}
		return during(objects, failing, c)
	}
	for range 500 {
		for _, objects := range []int{20, 200, 1000} {
			step := Comparison{Canary: draw(objects), Default: draw(2000 - objects)}
			before := during(2000, step.Canary.Failing+step.Default.Failing, step.Canary.counts.Plus(step.Default.counts))
			if why := worse(before.baseline(), step, step); why != "" {
				t.Fatal(why)
			}
		}
	}
}
