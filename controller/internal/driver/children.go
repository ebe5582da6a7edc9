package driver

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/trigger"
	"envshard.dev/envshard/internal/protocol/decision"
)

// A lostChild has left the cache: it was deleted, or lost a label.
type lostChild struct {
	kind   *kinds.Kind
	key    client.ObjectKey
	labels map[string]string
}

// childDropped takes a child that has left the cache. The next reconcile of its owner looks for it.
func (d *Driver) childDropped(kind *kinds.Kind, child client.Object) {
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
		d.notify(key, engine.ChildDropped{})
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
		child := lost.kind.CopyOf(lost.kind.Example)
		err := d.Store.Live.Get(ctx, lost.key, child)
		if err == nil {
			err = c.repairChild(ctx, lost.kind, child, lost.labels)
		}
		if client.IgnoreNotFound(err) != nil {
			log.FromContext(ctx).Error(err, "Cannot look for a child that left the cache", "childKind", lost.kind.GVK.Kind, "child", lost.key)
		} else if !c.keeps(child) || lost.kind.Filter().MatchesLabels(child) {
			continue
		}
		d.mu.Lock()
		c.held.lost = append(c.held.lost, lost)
		d.mu.Unlock()
		c.dispatcher.requestLater(c.key, trigger.Retry, engine.RepairEvery)
	}
}

// RepairChild implements [authorview.Claimed].
func (c *call) RepairChild(ctx context.Context, kind *kinds.Kind, child client.Object) error {
	return c.repairChild(ctx, kind, child, nil)
}

// repairChild takes the labels that the child had when it left the cache, if those are known.
func (c *call) repairChild(ctx context.Context, kind *kinds.Kind, child client.Object, lastLabels map[string]string) (err error) {
	d := c.driver
	label, value, partitioned := c.PartitionLabel(kind)
	outside := !kind.Filter().MatchesLabels(child)
	switch {
	case !c.keeps(child), !outside && (!partitioned || child.GetLabels()[label] == value):
	case !c.spendRepair():
		// No event will come from a child that is outside the cache.
		c.dispatcher.requestLater(c.key, trigger.Retry, engine.RepairEvery)
	case outside:
		err = d.restoreLabels(ctx, kind, child, lastLabels)
	default:
		err = d.Store.Patch(ctx, child, decision.LabelsPatch(decision.Object{Meta: child}, map[string]string{label: value}, nil))
	}
	if kinds.IsStale(err) {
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

// PartitionLabel implements [authorview.Claimed].
func (c *call) PartitionLabel(kind *kinds.Kind) (key, value string, ok bool) {
	d := c.driver
	return d.Config.Profile.Keys.Partition, d.partitionOf(c.key).String(), d.Share.Partitioned() && !d.Sharded.Has(kind.GVK.GroupKind())
}
