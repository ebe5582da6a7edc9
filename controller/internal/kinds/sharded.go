package kinds

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/controller/internal/concurrent"
)

// A Claimed is a kind whose objects carry claims.
type Claimed struct {
	*Kind
	// Children are the kinds given to controller.Children. They are fixed once its controllers run.
	Children []*Kind
}

// Child returns the wanted kind if it is one of the children, or else nil.
func (c *Claimed) Child(wanted schema.GroupKind) *Kind {
	for _, child := range c.Children {
		if child.Is(wanted) {
			return child
		}
	}
	return nil
}

// Sharded lists the kinds that have a sharded controller. Its zero value is empty.
type Sharded struct {
	Claimed concurrent.List[*Claimed]
	// Unclaimed has the kind of each controller with Follows or Unclaimed.
	Unclaimed concurrent.List[*Kind]
}

// IsClaimed reports whether the objects of a kind carry claims.
func (s *Sharded) IsClaimed(kind schema.GroupKind) bool {
	return slices.ContainsFunc(s.Claimed.All(), func(c *Claimed) bool { return c.Is(kind) })
}

// Has reports whether a kind has a sharded controller of its own.
func (s *Sharded) Has(kind schema.GroupKind) bool {
	return s.IsClaimed(kind) || slices.ContainsFunc(s.Unclaimed.All(), func(k *Kind) bool { return k.Is(kind) })
}
