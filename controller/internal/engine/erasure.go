package engine

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
)

// Most caches show a [decision.Erasure] as an update. A partitioned one may not: the object
// enters the cache of another environment as if it were new, and it leaves the holder's
// cache if that environment claims it. This file makes up for both.

func (s *step) nextErasure(last *decision.Erasure, before, after metav1.Object) *decision.Erasure {
	next := decision.NextErasure(last, before, after, s.kind.keys(), s.kind.Config.Environment, s.kind.Config.LeaseDuration, s.now)
	if next != nil && next.SeenAt == s.now {
		next.Held = s.owned != nil
	}
	return next
}

// A lookBack is a read of an object as it was just before it entered a partitioned cache with no marks.
// It comes before the claim, if somebody else may have had the object.
type lookBack struct {
	// entered has the uid and the remaining marks of the cache's first copy. version is the one before that copy's.
	entered metav1.Object
	version string
	// early says that the object entered before its partition came.
	early bool
}

// due reports whether the object may have been another instance's, and so outside the cache. Even the default
// environment's cache lacks another environment's object, if that has given it another partition label.
func (l *lookBack) due(view *decision.View) bool {
	return l != nil && (l.early || view.HasOtherEnvironment())
}

// planLookBack keeps a lookBack from when the object enters the cache until somebody claims it.
func (s *step) planLookBack(e CacheChanged, same bool) {
	if !same || s.kind.claimOf(e.Copy) != "" {
		s.lookBack = nil
	}
	if s.kind.Partitioned && s.kind.keys().Erased(e.Copy) && !same && !e.Listed {
		if version, err := strconv.ParseUint(e.Copy.GetResourceVersion(), 10, 64); err == nil && version > 1 {
			s.lookBack = &lookBack{s.marksOf(e.Copy), strconv.FormatUint(version-1, 10), e.Elsewhere}
		}
	}
}

// marksOf leaves out all else, because an object that every predicate rejects is never claimed.
func (s *step) marksOf(object metav1.Object) metav1.Object {
	marks := &metav1.ObjectMeta{UID: object.GetUID()}
	for key, value := range object.GetAnnotations() {
		if s.kind.keys().IsMark(key) {
			metav1.SetMetaDataAnnotation(marks, key, value)
		}
	}
	return marks
}

// lookedBack takes the answer to a lookBack. A new object did not exist then.
func (s *step) lookedBack(e Found) {
	if l := s.lookBack; l != nil && e.AsOf == l.version {
		if s.lookBack = nil; sameObject(e.Copy, s.cached) {
			s.erasure = s.nextErasure(s.nextErasure(nil, e.Copy, l.entered), l.entered, s.cached)
		}
	}
	s.advance()
}

// reenter takes a copy that follows none of its own. An erasure outlasts a short time outside the author's
// filter, but only as a reason to wait: others may have claimed the object meanwhile, and erased that too.
func (s *step) reenter(object metav1.Object) {
	if s.erasure == nil || !s.kind.Filtered || s.owned != nil {
		s.erasure = nil
	} else if s.followErasure(object); s.erasure != nil {
		s.erasure.Held = false
	}
}

// followErasure takes a later copy of an object that has left the cache since its marks were erased.
// The erasure is kept until what was lost is back, or it is too late.
func (s *step) followErasure(live metav1.Object) {
	last := s.erasure
	if s.erasure = nil; live != nil && live.GetUID() == last.UID && s.now.AtLeast(last.SeenAt) < 3*last.Patience {
		s.erasure = s.nextErasure(last, live, live)
	}
}
