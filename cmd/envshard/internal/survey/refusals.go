package survey

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
)

// refusals has the Events that say that the API server refuses the library's patch, which nothing
// else does. They are read only while an object needs one: see [report.Explanation.NeedsPatch].
type refusals struct {
	warnings map[cluster.Warning]string
	readAt   time.Time
}

// refresh reads them unless it has lately, and reports whether it did.
func (r *refusals) refresh(ctx context.Context, connection *cluster.Connection, namespace string) bool {
	if time.Since(r.readAt) < eventsEvery {
		return false
	}
	var err error
	if r.warnings, err = connection.Warnings(ctx, namespace, report.EventReasons...); err != nil && r.readAt.IsZero() && ctx.Err() == nil {
		connection.Reporter().Warnf("an Event may say more: %v", err)
	}
	r.readAt = time.Now()
	return true
}

func eventNamespace(o cluster.Object) string { return cmp.Or(o.Namespace, metav1.NamespaceDefault) }
