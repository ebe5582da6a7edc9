package war

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/telemetry/fields"
	"envshard.dev/envshard/internal/wire"
)

// A battlefield is one object, with the detector that watches our writes to it. These
// tests are about time and memory; test/telemetry has those about the server.
type battlefield struct {
	*Detector
	name    string
	data    map[string]string
	version int
	looks   int
	news    []News
	ended   chan War
}

func newBattlefield() *battlefield {
	b := &battlefield{name: "a", data: map[string]string{}, ended: make(chan War, maxObjects)}
	b.Detector = New(maphash.MakeSeed(), func(w War) { b.ended <- w })
	return b
}

func document(data map[string]string) []byte {
	body, _ := json.Marshal(map[string]map[string]string{"data": data})
	return body
}

func (b *battlefield) theyWrite(key, value string) {
	b.data[key] = value
	b.version++
}

func (b *battlefield) weWrite(data map[string]string) {
	w := Write{
		Target: wire.Target{Name: b.name}, Owner: Owner{Name: b.name}, Basis: strconv.Itoa(b.version),
		Patch: new(fields.ReadPatch(b.seed, types.MergePatchType, document(data))),
	}
	look, _ := b.Before(w)
	before := document(b.data)
	maps.Copy(b.data, data)
	if string(before) != string(document(b.data)) {
		b.version++
	}
	reply := Reply{Head: wire.Head{ResourceVersion: strconv.Itoa(b.version)}}
	if look {
		b.looks++
		reply.Before, reply.After = before, document(b.data)
	}
	if _, news := b.After(w, reply); news != Nothing {
		b.news = append(b.news, news)
	}
}

func (b *battlefield) fight(rounds int, pause time.Duration) {
	for range rounds {
		time.Sleep(pause)
		b.theyWrite("color", "red")
		b.weWrite(map[string]string{"color": "blue"})
	}
}

func TestAWarIsToldOnceThenRemindedOfThenEnds(t *testing.T) {
	for _, pause := range []time.Duration{50 * time.Millisecond, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			b := newBattlefield()
			b.fight(5, pause)
			if wars := b.Wars(); len(wars) != 1 || wars[0].Field != "data.color" {
				t.Fatalf("every %s: got %v", pause, wars)
			}
			const lasts = 6 * time.Minute
			b.fight(int(lasts/pause), pause)
			if len(b.news) != 2 || b.news[1] != Continuing || len(b.ended) > 0 {
				t.Errorf("every %s: news %v, ended %d times", pause, b.news, len(b.ended))
			}
			if b.looks > int(lasts/time.Second) {
				t.Errorf("every %s: %d looks in %s", pause, b.looks, lasts)
			}
			stopped := time.Now()
			<-b.ended
			if time.Since(stopped) > Quiet || len(b.Wars()) > 0 {
				t.Errorf("every %s: ended after %s, leaving %v", pause, time.Since(stopped), b.Wars())
			}
		})
	}
}

func TestWhatIsNoWar(t *testing.T) {
	for name, round := range map[string]func(b *battlefield, i int){
		"we flip a field ourselves": func(b *battlefield, i int) {
			b.weWrite(map[string]string{"phase": strconv.Itoa(i % 2)})
		},
		"we repeat a field beside a counter, while others write": func(b *battlefield, i int) {
			b.theyWrite("theirs", strconv.Itoa(i))
			b.weWrite(map[string]string{"color": "blue", "count": strconv.Itoa(i)})
		},
		"a field is put right now and then": func(b *battlefield, _ int) { b.fight(1, 2*Quiet) },
		"the object keeps moving to another instance and back": func(b *battlefield, _ int) {
			b.fight(1, 0)
			b.Forget(Owner{Name: b.name})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBattlefield()
			for i := range 200 {
				time.Sleep(100 * time.Millisecond)
				round(b, i)
			}
			if len(b.news) > 0 {
				t.Errorf("%s: got a war", name)
			}
		})
	}
}

func TestARivalIsFoundOnAnObjectThatWasBusyAlready(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBattlefield()
		for i := range 200 {
			time.Sleep(100 * time.Millisecond)
			if i >= 100 {
				b.theyWrite("color", "red")
			}
			b.weWrite(map[string]string{"color": "blue", "count": strconv.Itoa(i)})
		}
		if wars := b.Wars(); len(wars) != 1 || wars[0].Field != "data.color" {
			t.Errorf("after 10 s: got %v", wars)
		}
		b.Close()
	})
}

func TestAnObjectThatOnlyWeWriteIsNeverLookedAt(t *testing.T) {
	b := newBattlefield()
	for i := range 200 {
		b.weWrite(map[string]string{"color": "blue", "count": strconv.Itoa(i)})
	}
	if b.looks > 0 {
		t.Errorf("got %d looks", b.looks)
	}
}

func TestMemoryAndLooksAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBattlefield()
		for i := range 2 * maxObjects {
			b.name = strconv.Itoa(i)
			b.fight(5, 0)
		}
		if b.objects.Len() != maxObjects || len(b.owned) != maxObjects || len(b.wars) > 0 || b.looks == 0 || b.looks > lookBurst {
			t.Errorf("%d objects, %d owners, %d wars, %d looks", b.objects.Len(), len(b.owned), len(b.wars), b.looks)
		}
		for i := range 200 {
			time.Sleep(time.Second)
			b.weWrite(map[string]string{"color": "blue", "key" + strconv.Itoa(i): "x"})
		}
		if h, _ := b.objects.Peek(wire.Target{Name: b.name}); len(h.marks) > maxMarks || len(h.changed) > maxFields {
			t.Errorf("%d marks, %d fields", len(h.marks), len(h.changed))
		}
	})
}

func TestManyWarsAreAllFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const wars = 200
		b := newBattlefield()
		for range 300 {
			time.Sleep(time.Second)
			for i := range wars {
				b.name = strconv.Itoa(i)
				b.fight(1, 0)
			}
		}
		if len(b.Wars()) != wars || len(b.ended) > 0 {
			t.Errorf("%d wars go on, and %d have ended", len(b.Wars()), len(b.ended))
		}
		b.Close()
	})
}

func TestDeletingAnObjectForgetsItsSubresources(t *testing.T) {
	b := newBattlefield()
	for _, subresource := range []string{"", "status", "scale"} {
		b.After(Write{Target: wire.Target{Name: "child", Subresource: subresource}}, Reply{Head: wire.Head{ResourceVersion: "1"}})
	}
	known := b.objects.Len()
	b.Deleted(wire.Target{Name: "child"})
	if known != 3 || b.objects.Len() != 0 {
		t.Errorf("of %d histories, %v are left", known, b.objects.Keys())
	}
}
