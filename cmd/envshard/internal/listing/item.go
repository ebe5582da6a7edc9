// Package listing prints the result of "envshard get" with kubectl's own printers.
package listing

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// An Item is one object of a listing. It has no annotations, since that of "kubectl apply"
// holds the data of a Secret.
type Item struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Envshard        Standing          `json:"envshard"`

	object cluster.Object
}

// Standing is how an object stands with its operator.
type Standing struct {
	State string `json:"state"`
	report.Explanation
}

// NewItem returns the item of an object.
func NewItem(o cluster.Object, e report.Explanation) Item {
	return Item{
		metav1.TypeMeta{APIVersion: schema.GroupVersion{Group: o.Kind.Group, Version: o.Kind.Version}.String(), Kind: o.Kind.Kind},
		metav1.ObjectMeta{
			Name: o.Name, Namespace: o.Namespace, UID: o.UID, Labels: o.Labels, CreationTimestamp: o.CreationTimestamp, DeletionTimestamp: o.DeletionTimestamp,
		},
		Standing{e.State(), e}, o,
	}
}

// standing returns the cells that say how the object stands: all but its name and age.
func (i Item) standing() [6]string {
	e, owner := i.Envshard, report.Owner{}
	if e.Owner != nil {
		owner = *e.Owner
	}
	return [...]string{e.Route.Environment, owner.Instance, e.State, string(e.Health), terminal.Shorten(owner.Host, 64), terminal.Shorten(e.Message(), 120)}
}

// Changes returns the items that stand otherwise than when they were shown, followed by those
// that have gone. It also returns what has been shown once these are.
func Changes(shown map[types.UID]Item, items []Item) (changed []Item, next map[types.UID]Item) {
	next = make(map[types.UID]Item, len(items))
	for _, item := range items {
		if last, known := shown[item.Metadata.UID]; !known || last.standing() != item.standing() {
			changed = append(changed, item)
		}
		next[item.Metadata.UID] = item
	}
	maps.DeleteFunc(shown, func(uid types.UID, _ Item) bool { _, stays := next[uid]; return stays })
	for _, item := range slices.SortedFunc(maps.Values(shown), func(a, b Item) int { return a.object.Compare(b.object) }) {
		// A watch with a selector cannot tell a deletion from a change of labels.
		e := item.Envshard.Explanation
		e.Owner, e.Health, e.Trouble, e.Problems, e.Pause, e.Doubt = nil, report.Unknown, nil, []report.Problem{}, nil, ""
		e.Pauses = nil
		item.Envshard = Standing{"Gone", e}
		changed = append(changed, item)
	}
	return changed, next
}
