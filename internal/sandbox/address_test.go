package sandbox

import "testing"

func TestNoAddressIsHandedOutTwice(t *testing.T) {
	// Of so many random ports, two are the same more than 99 times in 100.
	seen := map[string]bool{}
	for range 500 {
		address, err := FreeAddress()
		if err != nil || seen[address] {
			t.Fatalf("after %d addresses, got %q and %v", len(seen), address, err)
		}
		seen[address] = true
	}
}
