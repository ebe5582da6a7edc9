package rollout

import (
	"cmp"
	"math/rand/v2"
	"strings"
	"testing"
)

// during returns one instance's figures for an interval of 100 seconds.
func during(objects, failing int, c Counts) figures {
	c.Milliseconds = 100_000
	return Environment{Instances: []Instance{{Objects: objects, Failing: failing, Total: c, Recent: c}}}.since(nil)
}

func (f figures) with(s Survey) figures {
	f.survey, f.LostReady = s, s.LostReady
	return f
}

// after returns a canary that has taken its objects from a default that was like before, and is now like theirs.
func after(before, theirs figures) Canary {
	return Canary{
		Before:  Baseline{Objects: before.Objects, Failing: before.Failing, LostReady: before.LostReady, Writes: before.Writes},
		Excused: max(before.Failing-theirs.Failing, 0),
	}
}

func (c Canary) judge(ours, theirs figures) string {
	return cmp.Or(c.worse(ours, theirs), c.writesMore(ours, theirs, ours, theirs))
}

func TestWhatMakesACanaryWorse(t *testing.T) {
	idle, arrived := Counts{}, Counts{Reconciles: 20, Writes: 60}
	all, rest, atWar := during(2000, 0, idle), during(1980, 0, idle), during(20, 0, arrived)
	atWar.Wars = 1
	for what, c := range map[string]struct {
		before, theirs, ours figures
		want                 string
	}{
		"it rewrites what arrives":       {all, rest, during(20, 0, arrived), ""},
		"it has no object":               {during(20, 0, idle), during(20, 0, idle), during(0, 0, idle), ""},
		"it got the one broken object":   {during(2000, 1, idle), rest, during(20, 1, Counts{Reconciles: 33, Errors: 14, NewErrors: 1}), ""},
		"it has all, broken ones too":    {during(2000, 90, idle), during(0, 0, idle), during(2000, 90, Counts{Reconciles: 3000, Errors: 1090, NewErrors: 90}), ""},
		"it got nothing but broken ones": {during(2000, 4, idle), during(1996, 0, idle), during(4, 4, Counts{Reconciles: 50, Errors: 50, NewErrors: 4}), ""},
		"an outage fails both":           {all, during(1980, 1980, Counts{Reconciles: 9000, Errors: 9000, NewErrors: 1980}), during(20, 20, Counts{Reconciles: 200, Errors: 200, NewErrors: 20}), ""},
		"it got the one busy object":     {during(2000, 0, Counts{Writes: 1000}), rest, during(20, 0, Counts{Reconciles: 1100, Writes: 1100}), ""},
		"its conflicts pass":             {all, rest, during(20, 0, Counts{Reconciles: 40, Errors: 20}), ""},
		"somebody makes a broken object": {all, rest, during(20, 1, arrived).with(Survey{FailingEdited: 1}), ""},
		"both lose Ready alike":          {all, rest.with(Survey{LostReady: 200}), during(20, 0, arrived).with(Survey{LostReady: 3}), ""},
		"losing Ready is usual":          {all.with(Survey{LostReady: 40}), during(0, 0, idle), all.with(Survey{LostReady: 45}), ""},
		"one object fails only there":    {during(2000, 1, idle), during(1980, 1, idle), during(20, 1, arrived), "1 of its 20 objects keep failing"},
		"every new object fails":         {all, rest, during(20, 8, arrived).with(Survey{FailingEdited: 8}), "8 of its 20 objects keep failing"},
		"all fail, and some did before":  {during(2000, 600, idle), during(1980, 594, idle), during(20, 20, arrived), "and 6 that failed before they moved"},
		"it has all, and all fail":       {during(2000, 90, idle), during(0, 0, idle), during(2000, 2000, arrived), "keep failing"},
		"one loses Ready only there":     {all, rest, during(20, 0, arrived).with(Survey{LostReady: 1}), "1 of its 20 objects stopped being Ready"},
		"each succeeds only on a retry":  {all, rest, during(20, 0, Counts{Reconciles: 40, Errors: 20, NewErrors: 20}), "20 of 40 reconciles failed"},
		"it writes in a loop":            {during(2000, 0, Counts{Writes: 2000}), during(1980, 0, Counts{Writes: 1980}), during(20, 0, Counts{Reconciles: 500, Writes: 500}), "writes a minute"},
		"somebody undoes what it writes": {all, rest, atWar, "1 write war"},
	} {
		if got := after(c.before, c.theirs).judge(c.ours, c.theirs); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", what, got, c.want)
		}
	}
}

func TestACanaryThatHasPassedMayLoseOneObjectInAHundred(t *testing.T) {
	none := during(0, 0, Counts{})
	c := after(during(2000, 0, Counts{}), none)
	c.State = Completed
	for lost, want := range map[int]bool{20: false, 21: true} {
		if why := c.judge(during(2000, 0, Counts{}).with(Survey{LostReady: lost}), none); (why != "") != want {
			t.Errorf("with %d no longer Ready: got %q", lost, why)
		}
	}
}

func TestACanaryHangsIfItHasWorkAndEndsNoReconcile(t *testing.T) {
	for what, c := range map[string]struct {
		excused, halfway, end int
		reconciles            int64
		want                  bool
	}{
		"it rests":                         {0, 0, 0, 0, false},
		"it is working through its share":  {0, 20, 5, 15, false},
		"a reconcile has only just begun":  {0, 0, 1, 0, false},
		"the object hung in prod too":      {1, 1, 1, 0, false},
		"it has ended none of those given": {0, 20, 20, 0, true},
	} {
		ours := during(20, 0, Counts{Reconciles: c.reconciles})
		if why := (Canary{Excused: c.excused}).hangs(ours.with(Survey{Unfinished: c.halfway}), ours.with(Survey{Unfinished: c.end})); (why != "") != c.want {
			t.Errorf("%s: got %q", what, why)
		}
	}
}

func TestACanaryMayRewriteMuchIfItThenRests(t *testing.T) {
	theirs := during(1980, 0, Counts{})
	if why := after(theirs, theirs).writesMore(during(20, 0, Counts{Reconciles: 20, Writes: 600}), theirs, during(20, 0, Counts{Writes: 4}), theirs); why != "" {
		t.Error(why)
	}
}

func TestChanceSeldomMakesAnEqualCanaryWorse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// One object in 50 is broken, one reconcile in 20 fails once, and one in 2 writes.
	draw := func(objects int) figures {
		c, failing := Counts{}, 0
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
			ours, theirs := draw(objects), draw(2000-objects)
			if why := after(during(2000, ours.Failing+theirs.Failing, ours.counts.add(theirs.counts, 1)), theirs).judge(ours, theirs); why != "" {
				t.Fatal(why)
			}
		}
	}
}
