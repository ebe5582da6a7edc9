package format

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
)

func TestAPartitionIsTheLowByteOfTheHash(t *testing.T) {
	for hashed, got := range map[string]Partition{
		"apps/x": PartitionOf("apps", "x", false),
		"apps":   PartitionOf("apps", "x", true),
		"/x":     PartitionOf("", "x", false),
		"/y":     PartitionOf("", "y", true),
	} {
		if want := Partition(xxhash.Sum64String(hashed)); got != want {
			t.Errorf("%q is in partition %d, want %d", hashed, got, want)
		}
	}
}

func TestNumberedNamesSpreadEvenly(t *testing.T) {
	counts := make([]int, PartitionCount)
	for i := range 1000 * PartitionCount {
		counts[PartitionOf("apps", fmt.Sprint("token-", i), false)]++
	}
	if low, high := slices.Min(counts), slices.Max(counts); low < 850 || high > 1150 {
		t.Errorf("partitions have from %d to %d objects, want about 1000", low, high)
	}
}

func FuzzSet(f *testing.F) {
	for _, seed := range []string{"", "0", "0-255", "0-84,170", "255,0,63-64", "9-3", "256", "1,,2", "-1", "+1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var set, again Set
		if set.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalText([]byte(set.String())); err != nil || again != set {
			t.Fatalf("%q is written as %q and read as %q, %v", text, set, again, err)
		}
		members := slices.Collect(set.All())
		if len(members) != set.Len() || set.Len()+set.Complement().Len() != PartitionCount || slices.ContainsFunc(members, set.Complement().Has) {
			t.Fatalf("%q has the members %v and the complement %q", set, members, set.Complement())
		}
	})
}
