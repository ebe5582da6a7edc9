package engine

import (
	"iter"
	"math/bits"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
)

// A Kind is what the objects of one kind have in common.
type Kind struct {
	metav1.GroupKind
	Config *member.Config
	// GiveUpAfter is how long a cleanup may go on failing. Zero means for ever.
	GiveUpAfter time.Duration
	// Filtered says that the author's selectors can drop an object from the cache.
	Filtered bool
	// Partitioned says that the cache lacks the objects whose label names a partition of another instance.
	// Outside the default environment, it also lacks those that other environments have claimed.
	Partitioned bool
	// RestoreLabels says to bring an object back that those selectors have dropped, instead of letting it go.
	RestoreLabels bool
	// Followed says that objects of other kinds go where these do.
	Followed bool

	// All has the controllers that run. The next two have those of them with a
	// Deleted or a Released hook.
	All, Deleters, Releasers Controllers
	// Finalizers has those with a Finalize hook, also while they do not run: their
	// cleanups are still owed, so the finalizer must stay.
	Finalizers Controllers
	// Ordinary has the plain reconcilers. They are among the Deleters: a reconcile
	// that finds no object is their Deleted.
	Ordinary Controllers

	unfinalized *format.Keys
}

// Hooks says which hooks a controller has, besides its Reconcile.
type Hooks struct {
	// Ordinary is a plain reconciler, which has none of the others.
	Ordinary, Finalize, Deleted, Released bool
}

// Start notes that a controller runs. Objects that are known already need [ControllersChanged].
func (k *Kind) Start(controller int, h Hooks) {
	for set, has := range map[*Controllers]bool{
		&k.All: true, &k.Ordinary: h.Ordinary, &k.Finalizers: h.Finalize, &k.Deleters: h.Ordinary || h.Deleted, &k.Releasers: h.Released,
	} {
		if has {
			*set |= Only(controller)
		}
	}
}

// Stop undoes [Kind.Start].
func (k *Kind) Stop(controller int) {
	for _, set := range []*Controllers{&k.All, &k.Ordinary, &k.Deleters, &k.Releasers} {
		*set &^= Only(controller)
	}
}

// Controllers is a set of a kind's controllers, which are numbered from zero.
type Controllers uint64

// MaxControllers is how many controllers one kind can have.
const MaxControllers = 64

// Only returns the set of one controller.
func Only(controller int) Controllers { return 1 << controller }

// Has reports whether a controller is in the set.
func (c Controllers) Has(controller int) bool { return c&Only(controller) != 0 }

// Several reports whether the set has more than one controller.
func (c Controllers) Several() bool { return bits.OnesCount64(uint64(c)) > 1 }

// Each yields the controllers in ascending order.
func (c Controllers) Each() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; c != 0 && yield(bits.TrailingZeros64(uint64(c))); c &= c - 1 {
		}
	}
}

// keys leaves a finalizer that the author has named alone, on a kind with no Finalize.
// It is then the author's own code that manages it.
func (k *Kind) keys() *format.Keys {
	if k.Finalizers != 0 {
		return &k.Config.Profile.Keys
	}
	if k.unfinalized == nil {
		k.unfinalized = k.Config.Profile.Keys.WithoutFinalize()
	}
	return k.unfinalized
}

func (k *Kind) claimOf(object metav1.Object) string { return object.GetAnnotations()[k.keys().Claim] }

func (k *Kind) paused(object metav1.Object) bool {
	_, paused := k.keys().PauseOf(object, k.Config.Environment)
	return paused
}

// Marked reports whether an object carries a claim, its labels or our finalizer.
func (k *Kind) Marked(object metav1.Object) bool {
	labels := object.GetLabels()
	return k.claimOf(object) != "" || labels[k.keys().Holder] != "" || labels[k.keys().Partition] != "" || k.hasFinalizer(object)
}

func (k *Kind) hasFinalizer(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetFinalizers(), k.keys().OwnsFinalizer)
}

// sameOwnership reports whether two copies agree in all that a verdict rests on.
func (k *Kind) sameOwnership(a, b metav1.Object) bool {
	agree := func(a, b map[string]string, keys ...string) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return a[key] != b[key] })
	}
	keys := k.keys()
	return agree(a.GetAnnotations(), b.GetAnnotations(), keys.Route, keys.Loan, keys.Claim, keys.Pause()) &&
		agree(a.GetLabels(), b.GetLabels(), keys.Holder, keys.Partition) && slices.Equal(a.GetFinalizers(), b.GetFinalizers())
}

// sameObject reports whether two copies are of one object. Either may be nil.
func sameObject(a, b metav1.Object) bool { return a != nil && b != nil && a.GetUID() == b.GetUID() }

func terminating(object metav1.Object) bool { return object.GetDeletionTimestamp() != nil }
