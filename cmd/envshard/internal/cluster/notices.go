package cluster

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/unwell"
)

// Notices are what an operator's Events last said of its unwell objects.
type Notices map[unwell.Key]unwell.Notice

// Notices reads them for one namespace or all. Some are kept in the Lease namespace, and
// those are left out for a user who may read only the objects' own.
func (c *Connection) Notices(ctx context.Context, operator Operator, namespace string) (Notices, error) {
	options := metav1.ListOptions{LabelSelector: unwell.EventLabel + "=" + operator.Name}
	events, err := c.listEvents(ctx, namespace, options)
	if err == nil && namespace != "" && namespace != operator.LeaseNamespace {
		more, failure := c.listEvents(ctx, operator.LeaseNamespace, options)
		if events = append(events, more...); !apierrors.IsForbidden(failure) {
			err = failure
		}
	}
	notices, times := Notices{}, map[unwell.Key]time.Time{}
	for _, event := range events {
		if n, ok := unwell.NoticeIn(&event, operator.LeaseNamespace); ok && !writtenAt(event).Before(times[n.Key()]) {
			notices[n.Key()], times[n.Key()] = n, writtenAt(event)
		}
	}
	return notices, err
}

// AnyUnwell reports whether some instance's Lease names an unwell object. If none does,
// there is no need to read the notices.
func (s *Snapshot) AnyUnwell() bool {
	for _, instance := range s.Instances() {
		if instance.Unwell.Names() {
			return true
		}
	}
	return false
}
