package engine

import (
	"testing"
	"time"
)

func TestAnErasureOutlastsAShortTimeOutsideTheFilter(t *testing.T) {
	for _, c := range []struct {
		name string
		back story
		kept bool
	}{
		{"it is back soon", story{shows(stripped)}, true},
		{"it is back much later", story{after(time.Minute), shows(stripped)}, false},
		{"it is back with its claim", story{shows(edited)}, false},
		{"another object has its name", story{shows(successor)}, false},
	} {
		r := newRig()
		r.play(story{has(Hooks{}), filtered, shows(claimed), shows(stripped), event(CacheDropped{Last: stripped})})
		if r.State() != Stray {
			t.Fatalf("outside the filter, and in another instance's partition, it is %s", r.State())
		}
		if r.play(c.back); (r.erasure != nil) != c.kept {
			t.Errorf("when %s, its erasure is %+v", c.name, r.erasure)
		}
	}
}
