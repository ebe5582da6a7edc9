package driver

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/sharding"
)

// A lostChild has left the cache: it was deleted, or lost a label.
type lostChild struct {
	kind   *Kind
	key    client.ObjectKey
	labels map[string]string
}

func findKind(kinds []*Kind, wanted schema.GroupKind) (*Kind, bool) {
	if i := slices.IndexFunc(kinds, func(kind *Kind) bool { return kind.is(wanted) }); i >= 0 {
		return kinds[i], true
	}
	return nil, false
}

// child returns a kind if it is one of the call's children. The call may be nil.
func (c *call) child(kind schema.GroupKind) (*Kind, bool) {
	if c == nil {
		return nil, false
	}
	return findKind(c.driver.Children, kind)
}

// childDropped has the next reconcile of a child's controller look for it.
func (d *Driver) childDropped(kind *Kind, child client.Object) {
	owner := metav1.GetControllerOfNoCopy(child)
	if owner == nil {
		return
	}
	key := client.ObjectKey{Name: owner.Name}
	if d.Namespaced() {
		key.Namespace = child.GetNamespace()
	}
	d.mu.Lock()
	e := d.entries[key]
	ours := e != nil && e.held != nil && e.Held().GetUID() == owner.UID && e.Held().GetDeletionTimestamp() == nil
	if ours {
		e.held.lost = append(e.held.lost, lostChild{kind, client.ObjectKeyFromObject(child), child.GetLabels()})
		for controller, s := range e.held.scopes {
			if disp := d.dispatchers[controller]; disp != nil && s != nil {
				disp.triggers.Note(key, trigger.Removed(kind.GVK, child, false))
			}
		}
	}
	d.mu.Unlock()
	if ours {
		d.tell(key, engine.ChildDropped{})
	}
}

// recoverChildren restores the children that only lost a label, also for a
// reconciler that lists its children and so would never miss one by name.
func (c *call) recoverChildren(ctx context.Context) {
	d := c.driver
	if len(d.Children) == 0 {
		return
	}
	d.mu.Lock()
	all := c.held.lost
	c.held.lost = nil
	d.mu.Unlock()
	for _, lost := range all {
		child := lost.kind.copyOf(lost.kind.Example)
		if err := c.getChild(ctx, lost.kind, lost.key, child, true, lost.labels); client.IgnoreNotFound(err) != nil {
			log.FromContext(ctx).Error(err, "Cannot look for a child that left the cache", "childKind", lost.kind.GVK.Kind, "child", lost.key)
		} else if !c.keeps(child) || lost.kind.Filter().MatchesLabels(child) {
			continue
		}
		d.mu.Lock()
		c.held.lost = append(c.held.lost, lost)
		d.mu.Unlock()
		c.dispatcher.retry(c.key, engine.RepairEvery)
	}
}

// getChild finishes a cached read of a child kind: a miss asks the API server,
// and a child of this reconcile's object gets the labels that it should have.
func (c *call) getChild(ctx context.Context, kind *Kind, key client.ObjectKey, child client.Object, missed bool, lastLabels map[string]string) (err error) {
	d := c.driver
	if missed {
		if err := d.Live.Get(ctx, key, child); err != nil {
			return err
		}
	}
	label, value, partitioned := c.partitionLabel(kind)
	outside := !kind.Filter().MatchesLabels(child)
	switch {
	case !c.keeps(child), !outside && (!partitioned || child.GetLabels()[label] == value):
	case !c.spendRepair():
		// No event will come from a child that is outside the cache.
		c.dispatcher.retry(c.key, engine.RepairEvery)
	case outside:
		err = d.restoreLabels(ctx, kind, child, lastLabels)
	default:
		err = d.patch(ctx, child, sharding.LabelsPatch(sharding.Object{Meta: child}, map[string]string{label: value}, nil))
	}
	if stale(err) {
		return nil // What was read is as good as any cached copy.
	}
	return err
}

// spendRepair reports whether a child may be repaired now. Children have a budget
// of their own, so that a war over one does not hold up its owner's finalizer.
func (c *call) spendRepair() bool {
	c.driver.mu.Lock()
	defer c.driver.mu.Unlock()
	now := c.driver.Clock()
	if c.held.childRepairs.Wait(now) > 0 {
		return false
	}
	c.held.childRepairs.Spend(now)
	return true
}

// keeps reports whether a child's labels are this reconcile's to look after.
func (c *call) keeps(child client.Object) bool {
	return metav1.IsControlledBy(child, c.Copy) && !c.Deleted && child.GetDeletionTimestamp() == nil
}

// partitionLabel returns the label that keeps a child out of other instances'
// caches, if its kind is to have one.
func (c *call) partitionLabel(kind *Kind) (key, value string, ok bool) {
	d := c.driver
	return d.Config.Profile.Keys.Partition, d.partitionOf(c.key).String(), d.Partitioned && !d.sharded(kind.GVK.GroupKind())
}
