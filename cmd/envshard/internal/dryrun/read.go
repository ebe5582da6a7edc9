package dryrun

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/internal/shadowapi"
)

// read answers a get or a list that a dry run would have changed. Any other is for the server.
func (l *ledger) read(u *upstream, r *request) (_ reply, answered bool) {
	switch {
	case r.Verb == "list":
		if changes := l.collection(r.key().resource, r.key().namespace); len(changes) > 0 {
			return list(u, r, changes), true
		}
	case r.Verb == "get" && r.Subresource != "log":
		if c, written := l.change(r.key()); c.After != nil {
			return success(c.After), true
		} else if written {
			return notFound(r), true
		}
	}
	return reply{}, false
}

func list(u *upstream, r *request, changes map[key]Change) reply {
	page, answer := u.get(r, r.Path, r.http.URL.RawQuery)
	if page == nil {
		return answer
	}
	items, err := itemsAfter(changes, r, page)
	if err != nil {
		return failure(apierrors.NewBadRequest(err.Error()))
	}
	contents := []map[string]any{}
	for _, item := range items {
		contents = append(contents, item.Object)
	}
	page.Object["items"] = contents
	return reply{http.StatusOK, answer.header, encodeObject(page)}
}

// itemsAfter returns the items that a page of the server's would have after some
// changes. The changed objects that the request selects all come on the last page.
func itemsAfter(changes map[key]Change, r *request, page object) (items []object, _ error) {
	query := r.http.URL.Query()
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, err
	}
	_ = page.EachListItem(func(listed runtime.Object) error { // An empty list may have no items.
		item, _ := listed.(*unstructured.Unstructured)
		if _, changed := changes[r.keyOf(item)]; !changed {
			item.SetGroupVersionKind(page.GroupVersionKind().GroupVersion().WithKind(strings.TrimSuffix(page.GetKind(), "List")))
			items = append(items, item)
		}
		return nil
	})
	for _, c := range changes {
		if page.GetContinue() == "" && c.After != nil && byLabel.Matches(labels.Set(c.After.GetLabels())) && shadowapi.MatchesFields(byField, c.After) {
			items = append(items, c.After)
		}
	}
	slices.SortFunc(items, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return items, nil
}
