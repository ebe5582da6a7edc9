package parity

import "testing"

func TestAPlainOperatorServesItsObjectsThroughAKill(t *testing.T) {
	slow(t, plain, func(f *fleet) {
		names := f.create(10, nil)
		first := f.join()
		f.awaitServed(names...)
		f.join()
		first.Kill()
		f.change(names...)
		f.awaitServed(names...)
		f.expectOneOwner()
	})
}
