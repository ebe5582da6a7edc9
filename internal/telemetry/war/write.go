package war

import (
	"hash/maphash"

	"envshard.dev/envshard/internal/telemetry/fields"
	"envshard.dev/envshard/internal/wire"
)

// An Owner is the object whose reconcile made a write. It is zero outside any.
type Owner struct{ Kind, Namespace, Name string }

// A Write is a write to a named object, or to its status or scale.
type Write struct {
	wire.Target
	Owner Owner
	// Manager is the field manager that it goes by.
	Manager string
	// Basis is the resourceVersion that the writer had seen, if that is known.
	Basis string
	// Patch is nil for a write of the whole object.
	Patch *fields.Patch
	// Claim and Repair mark the library's own writes, which are too few to wait for a pattern.
	Claim, Repair bool
}

// A Reply is what came of a Write that succeeded.
type Reply struct {
	wire.Head
	Created bool
	// Before and After are the object in JSON, if it was looked at.
	Before, After []byte
}

func (w Write) touches(path fields.Path) bool {
	if w.Patch != nil {
		return w.Patch.Touches(path)
	}
	// An update of the object leaves its status alone, and the other way round.
	return fields.Path("").Key("status").Covers(path) == (w.Subresource == "status")
}

// marks hashes each field with its value. Writes too large for that all get one mark.
func (w Write) marks(seed maphash.Seed) []uint64 {
	if w.Patch == nil || len(w.Patch.Values) > maxMarks/2 {
		return []uint64{0}
	}
	marks := make([]uint64, 0, len(w.Patch.Values))
	for path, value := range w.Patch.Values {
		marks = append(marks, maphash.String(seed, string(path))^value)
	}
	return marks
}
