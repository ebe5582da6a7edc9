package dryrun

import (
	"errors"
	"net/http"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/shadowapi"
)

// maxTries bounds the dry runs of a write to an object that production keeps changing.
const maxTries = 5

// firstVersion is the resourceVersion of an object that a dry run has created.
// The server gives it none, and a patch with an optimistic lock needs one.
const firstVersion = "1"

// A writer carries out one write. The server forgets a dry run at once. So a
// second write to an object is applied here, to the result of the first, and the
// server is asked about the sum of the two.
type writer struct {
	*ledger
	upstream *upstream
	*request
}

// change returns nil if the reconcile has not written the request's object.
func (w writer) change() *Change { return w.changes[w.objectPath(w.Name)] }

func (w writer) record(c Change) { w.changes[w.objectPath(w.Name)] = &c }

func (w writer) create() reply {
	wanted, err := w.applyTo(nil)
	if err == nil && w.Subresource == "" {
		w.Name = wanted.GetName()
	}
	switch c := w.change(); {
	case c != nil && c.After != nil:
		return failure(apierrors.NewAlreadyExists(w.resource(), w.Name))
	case c != nil && err == nil:
		return w.createAgain(c, wanted)
	}
	answer := w.upstream.sendAsIs(w.request)
	if created := decodeObject(answer.body); answer.ok() && created != nil {
		if created.GetKind() == "Status" && err == nil {
			created = wanted // A Binding is not sent back.
		}
		created.SetResourceVersion(firstVersion)
		w.Name, answer.body = created.GetName(), encodeObject(created)
		w.record(Change{After: created})
	}
	return answer
}

// createAgain makes an object that the server either lacks, or has an older namesake of.
func (w writer) createAgain(c *Change, wanted object) reply {
	sent := wanted.DeepCopy()
	sent.SetResourceVersion("")
	if c.Before != nil {
		sent.SetName("")
		sent.SetGenerateName(w.Name)
	}
	answer := w.upstream.send(w.request, http.MethodPost, w.collectionPath(), runtime.ContentTypeJSON, encodeObject(sent))
	created := decodeObject(answer.body)
	if !answer.ok() || created == nil {
		return answer
	}
	created.SetName(w.Name)
	created.SetResourceVersion(firstVersion)
	created.SetGenerateName(wanted.GetGenerateName())
	if c.After != nil {
		created.SetUID(c.After.GetUID())
		copyStatus(created, c.After)
	}
	c.After, c.Replaced = created, c.Before != nil
	return success(created)
}

func (w writer) delete() reply {
	c := w.change()
	switch {
	case c != nil && c.After == nil:
		return notFound(w.request)
	case c != nil && !c.isLive():
		answer := success(c.After)
		c.After = nil
		return answer
	case c == nil:
		live, answer := w.upstream.get(w.request, w.objectPath(w.Name))
		if live == nil {
			return answer
		}
		c = &Change{Before: live}
	}
	answer := w.upstream.sendAsIs(w.request)
	if answer.ok() && c.Before.GetDeletionTimestamp() == nil {
		w.record(Change{Before: c.Before})
	}
	return answer
}

func (w writer) deleteCollection() reply {
	answer := w.upstream.sendAsIs(w.request)
	list := decodeObject(answer.body)
	if !answer.ok() || list == nil {
		return answer
	}
	_ = list.EachListItem(func(item runtime.Object) error { // An empty list may have no items.
		deleted, _ := item.(*unstructured.Unstructured)
		deleted.SetGroupVersionKind(list.GroupVersionKind().GroupVersion().WithKind(strings.TrimSuffix(list.GetKind(), "List")))
		w.changes[w.objectPath(deleted.GetName())] = &Change{Before: deleted}
		answer.header.Add(shadowapi.WroteHeader, deleted.GetName())
		return nil
	})
	return answer
}

// modify carries out an update, a patch or an apply.
func (w writer) modify() reply {
	c, status := w.change(), w.Subresource == "status"
	if c == nil {
		live, result, answer := w.compare(w.contentType, w.body)
		if result != nil && live == nil {
			result.SetResourceVersion(firstVersion)
			answer.body = encodeObject(result)
		}
		if result != nil {
			w.record(Change{Before: live, After: result, statusWritten: status})
		}
		return answer
	}
	if c.After == nil && (!w.isApply() || status) {
		return notFound(w.request)
	}
	wanted, err := w.applyTo(c.After)
	switch {
	case err != nil:
		return failure(apierrors.NewBadRequest(err.Error()))
	case status && !c.isLive():
		copyStatus(c.After, wanted) // The server cannot check the status of what it does not have.
		return success(c.After)
	case c.After == nil || !c.isLive():
		w.http.URL.RawQuery = "" // The options of a patch are not those of a create.
		return w.createAgain(c, wanted)
	default:
		return w.modifyAgain(c, wanted)
	}
}

func (w writer) modifyAgain(c *Change, wanted object) reply {
	contentType, body, base := w.contentType, w.body, c.Before
	if w.isApply() {
		base = c.After // Only the server can apply, so its result is added to the earlier writes.
	} else if w.Verb == "patch" {
		contentType, body = string(types.MergePatchType), mergePatch(c.Before, wanted)
	}
	live, result, answer := w.compare(contentType, body)
	if result == nil {
		return answer
	}
	// What production has changed since the first write is not the shadow's doing.
	merged, err := jsonpatch.MergePatch(encodeObject(base), mergePatch(live, result))
	if err != nil {
		return failure(apierrors.NewInternalError(err))
	}
	if result = decodeObject(merged); w.Subresource == "status" {
		copyStatus(c.After, result)
		c.statusWritten = true
		return success(c.After)
	}
	if c.statusWritten {
		copyStatus(result, c.After)
	}
	c.After = result
	return success(result)
}

// compare returns the result of a dry run, and the very version that it was made
// from. The result is nil if it failed. live is nil if the write creates the object.
func (w writer) compare(contentType string, body []byte) (live, result object, answer reply) {
	for range maxTries {
		if live, answer = w.upstream.get(w.request, w.objectPath(w.Name)); live == nil && answer.code != http.StatusNotFound {
			return nil, nil, answer
		}
		if answer = w.upstream.send(w.request, w.http.Method, w.Path, contentType, body); !answer.ok() {
			return nil, nil, answer
		}
		// A dry run keeps the resourceVersion.
		result = decodeObject(answer.body)
		if result == nil || result.GetResourceVersion() == "" || (live != nil && live.GetResourceVersion() == result.GetResourceVersion()) {
			return live, result, answer
		}
	}
	return nil, nil, failure(apierrors.NewConflict(w.resource(), w.Name, errors.New("it changes too often to be compared")))
}

func mergePatch(from, to object) []byte {
	patch, _ := jsonpatch.CreateMergePatch(encodeObject(from), encodeObject(to)) // Both are JSON objects.
	return patch
}

func copyStatus(to, from object) {
	if status, has := from.Object["status"]; has {
		to.Object["status"] = runtime.DeepCopyJSONValue(status)
	} else {
		delete(to.Object, "status")
	}
}
