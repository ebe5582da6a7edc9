package sim

import (
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/format"
)

const objectNamespace = "apps"

func (p *process) partitionOf(name string) format.Partition {
	return format.PartitionOf(objectNamespace, name, p.byNamespace)
}

// change does to an object what people and other programs do.
//
//	create X [ROUTE]
//	recreate X [ROUTE]     force its deletion, and create it again
//	copy X Y               create Y with the metadata of X, as a restore does
//	route X [ROUTE]
//	lend X KEEPER
//	offer X [VALUE]        set the label that keepers select, or remove it
//	touch X                change its spec
//	hold|resume X          pause it, or end that
//	poison|cure X          make it kill each process that reconciles it, or end that
//	delete X
//	race-delete X          delete it under the next patch that adds the finalizer
//	finalizer X NAME       add that entry, or remove it if it is there
//	strip X                remove the claim, and leave the labels
//	garble X               write nonsense over the claim
//	replace X              remove all that is the operator's, as kubectl replace does
//	erase X                update it from a copy that has none of the marks
//	match|unmatch X        bring it into the author's filter, or take it out
//	fail X                 make its cleanups fail for good
//	label X holder|partition [VALUE]
func (w *world) change(c Command) {
	slot := w.server.slot(c.arg(1))
	o := w.server.objects[slot]
	switch {
	case c[0] == "create" || c[0] == "recreate":
		if o != nil && c[0] == "recreate" {
			w.erase(slot)
		}
		fresh := &object{}
		put(&fresh.Annotations, w.keys.Route, c.arg(2))
		if w.filter != "" {
			put(&fresh.Labels, filterLabel, "yes")
		}
		w.create(c.arg(1), fresh)
	case o == nil:
	case c[0] == "copy":
		duplicate := o.edit()
		duplicate.DeletionTimestamp = nil
		w.create(c.arg(2), duplicate)
	case c[0] == "fail":
		o.life.failing = true
	case c[0] == "poison" || c[0] == "cure":
		o.life.poisonous = c[0] == "poison"
	case c[0] == "race-delete":
		o.life.racing = true
	default:
		next := o.edit()
		w.amend(next, c)
		normalize(&next.ObjectMeta)
		stored := w.store(next)
		if o.Annotations[w.keys.Claim] != next.Annotations[w.keys.Claim] {
			o.life.strippedAt = stored.revision
		}
		o.life.meddled++
		w.noteErasure(o, next, stored.revision)
	}
}

func (w *world) create(name string, o *object) {
	o.slot = w.server.slot(name)
	if w.server.objects[o.slot] == nil {
		w.lastLife(name).replaced = true
		o.Namespace, o.Name, o.UID = objectNamespace, name, types.UID("uid-"+strconv.Itoa(len(w.server.lives)))
		o.life = &life{uid: o.UID}
		w.server.lives = append(w.server.lives, o.life)
		o.Generation, o.observed = 1, 0
		w.store(o)
		w.rootCameOrWent(name)
	}
}

func (w *world) amend(o *object, c Command) {
	switch c[0] {
	case "route":
		put(&o.Annotations, w.keys.Route, c.arg(2))
	case "lend":
		if keeper := w.process(c.arg(2)); keeper != nil && keeper.view.Ready() == nil {
			put(&o.Annotations, w.keys.Loan, keeper.environment+"/"+keeper.view.Identity())
		}
	case "offer":
		put(&o.Labels, loanLabel, c.arg(2))
	case "hold":
		put(&o.Annotations, w.keys.Pause(), "true")
	case "resume":
		delete(o.Annotations, w.keys.Pause())
	case "touch":
		o.Generation, o.Spec = o.Generation+1, o.Spec+1
	case "delete":
		o.DeletionTimestamp = &metav1.Time{}
	case "finalizer":
		if at := slices.Index(o.Finalizers, c.arg(2)); at >= 0 {
			o.Finalizers = slices.Delete(o.Finalizers, at, at+1)
			o.life.unprotected = o.life.unprotected || c.arg(2) == w.keys.Finalizer
		} else if o.DeletionTimestamp == nil {
			o.Finalizers = slices.Insert(o.Finalizers, 0, c.arg(2))
		}
	case "strip":
		delete(o.Annotations, w.keys.Claim)
	case "garble":
		put(&o.Annotations, w.keys.Claim, "nonsense!")
	case "replace":
		delete(o.Annotations, w.keys.Claim)
		delete(o.Labels, w.keys.Holder)
		delete(o.Labels, w.keys.Partition)
		o.Finalizers = slices.DeleteFunc(o.Finalizers, w.keys.OwnsFinalizer)
		o.life.unprotected = true
	case "erase":
		w.eraseMarks(o)
	case "match":
		put(&o.Labels, filterLabel, "yes")
	case "unmatch":
		delete(o.Labels, filterLabel)
	case "label":
		put(&o.Labels, operator+".envshard.dev/"+c.arg(2), c.arg(3))
	default:
		w.violate("script", "%q is no command", c[0])
	}
}

// put sets a key, or removes it if value is empty.
func put(m *map[string]string, key, value string) {
	switch {
	case value == "":
		delete(*m, key)
	case *m == nil:
		*m = map[string]string{key: value}
	default:
		(*m)[key] = value
	}
}
