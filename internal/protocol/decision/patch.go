package decision

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// A Patch is a JSON patch (RFC 6902). It carries no resourceVersion, so other
// writers cannot make it fail; it tests just what its decision rested on.
type Patch []PatchOperation

// A PatchOperation is one step of a [Patch].
type PatchOperation struct {
	Op   string `json:"op"`
	Path string `json:"path"`
	// Value has no omitempty: a test for null says that the path is absent,
	// and the API server drops the connection if the value is left out.
	Value json.RawMessage `json:"value"`
}

const (
	annotationsPath = "/metadata/annotations"
	labelsPath      = "/metadata/labels"
	finalizersPath  = "/metadata/finalizers"
)

// ClaimPatch sets the claim and its labels, puts the finalizer right and
// removes a void loan, in one write. It also serves a [Repair], and undoes an [Erasure].
func ClaimPatch(o Object, view *View) Patch {
	annotations, labels := o.Meta.GetAnnotations(), o.Meta.GetLabels()
	p := guard(o, o.Keys.Claim, o.Keys.Route, o.Keys.Loan)
	if partition, labelled := labels[o.Keys.Partition]; labelled && annotations[o.Keys.Claim] == "" {
		// It was released. If it has been claimed and erased since, only this label shows that.
		p = append(p, operation("test", pointer(labelsPath, o.Keys.Partition), partition))
	}
	if annotations[o.Keys.Claim] != view.claim {
		p = p.ensureMap(annotationsPath, annotations).set(annotationsPath, o.Keys.Claim, view.claim).putBack(o)
		if _, loan := view.classifyLoan(annotations[o.Keys.Loan]); loan == voidLoan {
			p = p.unset(annotationsPath, annotations, o.Keys.Loan)
		}
	}
	if !o.labelled(view.self) {
		p = p.ensureMap(labelsPath, labels).set(labelsPath, o.Keys.Holder, view.self).set(labelsPath, o.Keys.Partition, o.Partition.String())
	}
	add, remove := o.FinalizerChanges()
	finalizers := o.Meta.GetFinalizers()
	switch {
	case add && len(finalizers) == 0:
		p = append(p, PatchOperation{Op: "test", Path: finalizersPath}, operation("add", finalizersPath, []string{o.Keys.Finalizer}))
	case add:
		// The server accepts duplicates, and only the whole list shows that
		// ours is not in it already.
		p = append(p, operation("test", finalizersPath, finalizers), operation("add", finalizersPath+"/-", o.Keys.Finalizer))
	}
	if remove {
		keep := -1
		if o.Finalized {
			keep = slices.Index(finalizers, o.Keys.Finalizer)
		}
		p = p.removeFinalizers(o, keep)
	}
	return p
}

// ReleasePatch removes the claim and the holder label. The finalizer stays, and so does the
// partition label, by which the other environments tell a release from an [Erasure].
func ReleasePatch(o Object) Patch {
	return guard(o, o.Keys.Claim, o.Keys.Route, o.Keys.Loan).unclaim(o)
}

// UnlabelPatch removes the claim's labels, which shows the object to every
// cache. The claim's holder, if there is one, then sets them right.
func UnlabelPatch(o Object) Patch {
	p, labels := guard(o, o.Keys.Claim), o.Meta.GetLabels()
	for _, key := range []string{o.Keys.Holder, o.Keys.Partition} {
		if value, ok := labels[key]; ok {
			p = append(p, operation("test", pointer(labelsPath, key), value)).unset(labelsPath, labels, key)
		}
	}
	return p
}

// FinalizePatch removes our finalizer, under its former names too.
func FinalizePatch(o Object) Patch {
	return guard(o, o.Keys.Claim).removeFinalizers(o, -1)
}

// DisownPatch removes all that the library has written: the claim, its labels, any
// loan, pause or wake-up, and our finalizer.
func DisownPatch(o Object) Patch {
	annotations := o.Meta.GetAnnotations()
	p := guard(o, o.Keys.Claim, o.Keys.Loan).unclaim(o).unset(labelsPath, o.Meta.GetLabels(), o.Keys.Partition)
	for _, key := range []string{o.Keys.Loan, o.Keys.Pause(), o.Keys.Wake()} {
		p = p.unset(annotationsPath, annotations, key)
	}
	return p.removeFinalizers(o, -1)
}

// AnnotatePatch sets one annotation, or removes it if value is empty, provided
// that it is still as it was.
func AnnotatePatch(o Object, key, value string) Patch {
	annotations := o.Meta.GetAnnotations()
	if value == "" {
		return guard(o, key).unset(annotationsPath, annotations, key)
	}
	return guard(o, key).ensureMap(annotationsPath, annotations).set(annotationsPath, key, value)
}

// JSON returns the patch as the API server takes it.
func (p Patch) JSON() []byte {
	data, _ := json.Marshal(p) // Every value is nil or came from json.Marshal.
	return data
}

// guard tests that the object is the same one, with these annotations as they were.
func guard(o Object, keys ...string) Patch {
	p := Patch{operation("test", "/metadata/uid", string(o.Meta.GetUID()))}
	annotations := o.Meta.GetAnnotations()
	if len(annotations) == 0 {
		// A test on a key fails if its map is absent.
		return append(p, PatchOperation{Op: "test", Path: annotationsPath})
	}
	for _, key := range keys {
		if value, ok := annotations[key]; ok {
			p = append(p, operation("test", pointer(annotationsPath, key), value))
		} else {
			p = append(p, PatchOperation{Op: "test", Path: pointer(annotationsPath, key)})
		}
	}
	return p
}

func (p Patch) unclaim(o Object) Patch {
	return p.unset(annotationsPath, o.Meta.GetAnnotations(), o.Keys.Claim).unset(labelsPath, o.Meta.GetLabels(), o.Keys.Holder)
}

// ensureMap adds a map that is absent. The test keeps it from wiping one that
// somebody has added since.
func (p Patch) ensureMap(path string, current map[string]string) Patch {
	if len(current) > 0 {
		return p
	}
	return append(p, PatchOperation{Op: "test", Path: path}, PatchOperation{Op: "add", Path: path, Value: json.RawMessage("{}")})
}

func (p Patch) set(path, key, value string) Patch {
	return append(p, operation("add", pointer(path, key), value))
}

func (p Patch) unset(path string, current map[string]string, key string) Patch {
	if _, ok := current[key]; !ok {
		return p
	}
	return append(p, PatchOperation{Op: "remove", Path: pointer(path, key)})
}

// removeFinalizers removes every entry of ours but the one at index keep. It
// goes from the end, so that the indexes stay true.
func (p Patch) removeFinalizers(o Object, keep int) Patch {
	for i, name := range slices.Backward(o.Meta.GetFinalizers()) {
		if i != keep && o.Keys.OwnsFinalizer(name) {
			path := finalizersPath + "/" + strconv.Itoa(i)
			p = append(p, operation("test", path, name), PatchOperation{Op: "remove", Path: path})
		}
	}
	return p
}

func operation[V string | []string](op, path string, value V) PatchOperation {
	data, _ := json.Marshal(value) // Strings always marshal.
	return PatchOperation{Op: op, Path: path, Value: data}
}

// pointer escapes key as RFC 6901 asks.
func pointer(path, key string) string {
	return path + "/" + strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}

// LabelsPatch sets some labels and removes others.
func LabelsPatch(o Object, set map[string]string, remove []string) Patch {
	labels := o.Meta.GetLabels()
	p := Patch{operation("test", "/metadata/uid", string(o.Meta.GetUID()))}.ensureMap(labelsPath, labels)
	for key, value := range set {
		p = p.set(labelsPath, key, value)
	}
	for _, key := range remove {
		p = p.unset(labelsPath, labels, key)
	}
	return p
}
