package steward

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/sharding"
)

// A lostChild has left the cache: it was deleted, or lost a label.
type lostChild struct {
	kind   Kind
	key    client.ObjectKey
	labels map[string]string
}

func (s *Steward) child(kind schema.GroupKind) (Kind, bool) {
	for _, child := range s.Children {
		if child.GVK.GroupKind() == kind {
			return child, true
		}
	}
	return Kind{}, false
}

// childLeft has the next reconcile of a child's controller look for it.
func (s *Steward) childLeft(kind Kind, item any) {
	child, ok := lastState(item)
	if !ok {
		return
	}
	owner := metav1.GetControllerOfNoCopy(child)
	if owner == nil || owner.Kind != s.GVK.Kind {
		return
	}
	for _, namespace := range []string{child.GetNamespace(), ""} {
		e := s.lookup(client.ObjectKey{Namespace: namespace, Name: owner.Name})
		if e == nil {
			continue
		}
		e.mu.Lock()
		if t := e.tenancy; t != nil && t.uid == owner.UID && t.last.GetDeletionTimestamp() == nil {
			t.lost, t.skipped = append(t.lost, lostChild{kind, client.ObjectKeyFromObject(child), child.GetLabels()}), true
			s.enqueue(e.key, held)
		}
		e.mu.Unlock()
		return
	}
}

// recoverChildren restores the children that only lost a label, also for a
// reconciler that lists its children and so would never miss one by name.
func (c *call) recoverChildren(ctx context.Context) {
	for _, lost := range c.lost {
		child := lost.kind.empty()
		if err := c.getChild(ctx, lost.kind, lost.key, child, true, lost.labels); client.IgnoreNotFound(err) != nil {
			log.FromContext(ctx).Error(err, "Cannot look for a child that left the cache", "childKind", lost.kind.GVK.Kind, "child", lost.key)
		} else if !c.keeps(child) || lost.kind.Filter.MatchesLabels(child) {
			continue
		}
		c.entry.mu.Lock()
		c.tenancy.lost = append(c.tenancy.lost, lost)
		c.entry.mu.Unlock()
		c.controller.enqueueAfter(c.entry.key, repairEvery)
	}
}

// getChild finishes a cached read of a child kind: a miss asks the API server,
// and a child of this reconcile's object gets the labels that it should have.
func (c *call) getChild(ctx context.Context, kind Kind, key client.ObjectKey, child client.Object, missed bool, lastLabels map[string]string) error {
	s := c.controller.steward
	if missed {
		if err := s.Live.Get(ctx, key, child); err != nil {
			return err
		}
	}
	if !c.keeps(child) {
		return nil
	}
	var err error
	if !kind.Filter.MatchesLabels(child) {
		var ran bool
		if ran, err = c.entry.repair(ofItsChildren, func() error { return s.restoreLabels(ctx, kind, child, lastLabels) }); !ran {
			// No event will come from a child that is outside the cache.
			c.controller.enqueueAfter(c.entry.key, repairEvery)
		}
	} else if label, value, ok := c.partitionLabel(kind); ok && child.GetLabels()[label] != value {
		_, err = c.entry.repair(ofItsChildren, func() error {
			return s.patchInto(ctx, child, sharding.LabelsPatch(sharding.Object{Meta: child}, map[string]string{label: value}, nil))
		})
	}
	if outrun(err) {
		return nil // What was read is as good as any cached copy.
	}
	return err
}

// keeps reports whether a child's labels are this reconcile's to look after.
func (c *call) keeps(child client.Object) bool {
	return c.controls(child) && !c.departed && child.GetDeletionTimestamp() == nil
}

func (c *call) controls(child client.Object) bool {
	owner := metav1.GetControllerOfNoCopy(child)
	return owner != nil && owner.UID == c.tenancy.uid
}

// partitionLabel returns the label that keeps a child out of other instances'
// caches, if its kind is to have one.
func (c *call) partitionLabel(kind Kind) (key, value string, ok bool) {
	s := c.controller.steward
	return s.Config.Profile.Keys.Partition, c.entry.partition.String(), s.Partitioned && s.StewardOf(kind.GVK.GroupKind()) == nil
}
