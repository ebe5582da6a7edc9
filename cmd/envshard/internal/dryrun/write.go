package dryrun

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/keymutex"
)

// maxTries bounds the dry runs of a write to an object that production keeps changing.
const maxTries = 5

// A writer carries out one write. The server forgets a dry run at once. So a
// second write to an object is applied here, to the result of the first, and the
// server is asked about the sum of the two.
type writer struct {
	*request
	ledger   *ledger
	upstream *upstream
	// objects is held for an object throughout a write, since each builds on the last.
	objects keymutex.KeyMutex
}

// write makes a dry run of the request, and records what it would have done.
func (w writer) write() reply {
	if w.Verb == "deletecollection" {
		return w.deleteCollection()
	}
	var wanted object
	if w.Verb == "create" && w.Subresource != "eviction" {
		var err error
		if wanted, err = w.applyTo(nil); err != nil || w.Subresource != "" {
			answer := w.upstream.sendAsIs(w.request) // The server says what is wrong with it.
			if answer.ok() && w.Subresource == "" {
				return refusal("it cannot read the object, which may be of a kind that is newer than it: " + err.Error())
			}
			return answer
		}
		w.Name = wanted.GetName()
	}
	defer w.lock(w.key())()
	c, written := w.ledger.change(w.key())
	switch {
	case wanted != nil && c.After != nil:
		return failure(apierrors.NewAlreadyExists(w.resource(), w.Name))
	case wanted != nil:
		return w.create(c, wanted)
	case written && c.After == nil && (!w.isApply() || w.Subresource != ""):
		return notFound(w.request)
	case w.Verb == "delete", w.Subresource == "eviction":
		return w.delete(c, written)
	case written:
		return w.modifyAgain(c)
	default:
		return w.modify()
	}
}

func (w writer) lock(k key) (unlock func()) {
	k.scale = false // A write to a Scale changes its parent too.
	name := fmt.Sprint(k)
	w.objects.LockKey(name)
	return func() { _ = w.objects.UnlockKey(name) } // It never fails.
}

// commit records the write, and returns the reply to it.
func (w writer) commit(was object, c Change) reply {
	if w.key().scale {
		c.inParent = w.scaleParent(c.Before, c.After)
	}
	return success(w.ledger.commit(w.key(), w.reconcile, was, c))
}

func (w writer) delete(c Change, written bool) reply {
	if !written {
		live, answer := w.upstream.get(w.request, w.objectPath(), "")
		if live == nil {
			return answer
		}
		c = Change{Before: live, After: live}
	} else if w.Verb == "delete" {
		w.body = nil // A precondition would name a version that only the ledger has.
	}
	answer := success(c.After)
	if c.isLive() {
		answer = w.upstream.sendAsIs(w.request)
	}
	if answer.ok() && c.After.GetDeletionTimestamp() == nil {
		w.commit(c.After, Change{Before: c.Before})
	}
	return answer
}

func (w writer) deleteCollection() reply {
	answer := w.upstream.sendAsIs(w.request)
	deleted := decodeObject(answer.body)
	if !answer.ok() || deleted == nil {
		return answer
	}
	items, err := itemsAfter(w.ledger.collection(w.key().resource, w.key().namespace), w.request, deleted)
	if err != nil {
		return failure(apierrors.NewBadRequest(err.Error()))
	}
	for _, item := range items {
		k := w.keyOf(item)
		unlock := w.lock(k)
		c, written := w.ledger.change(k)
		if !written {
			c = Change{Before: item, After: item}
		}
		w.ledger.commit(k, w.reconcile, c.After, Change{Before: c.Before})
		unlock()
	}
	return answer
}

// modify carries out the first update, patch or apply of an object.
func (w writer) modify() reply {
	live, result, answer := w.compare(w.contentType, func(object) []byte { return w.body })
	switch {
	case result != nil:
		answer.body = w.commit(live, Change{Before: live, After: result, statusWritten: w.Subresource == "status", apart: w.hasOwnRules()}).body
	case live == nil && w.isApply() && w.Subresource == "" && w.isCausedByDryRun(answer):
		return w.modifyAgain(Change{})
	}
	return answer
}

// modifyAgain carries out an update, a patch or an apply on top of earlier writes.
func (w writer) modifyAgain(c Change) reply {
	wanted, err := w.wanted(c.After)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return failure(status)
	} else if err != nil {
		return failure(apierrors.NewBadRequest(err.Error()))
	}
	// What goes to the server is no longer the request itself, so its other options do not fit.
	w.http.URL.RawQuery = url.Values{"fieldManager": w.http.URL.Query()["fieldManager"]}.Encode()
	if c.After == nil {
		return w.create(c, wanted)
	}
	if version := wanted.GetResourceVersion(); version != "" && version != c.After.GetResourceVersion() {
		return failure(apierrors.NewConflict(w.resource(), w.Name, errors.New("the object has been modified; please apply your changes to the latest version and try again")))
	}

	was, status := c.After, w.Subresource == "status"
	switch {
	case sameContent(was, wanted):
		c.After = was.DeepCopy()
	case c.isLive():
		c.apart = c.apart || w.hasOwnRules()
		last, asked := was, wanted
		if c.apart {
			asked = changedLike(c.Before, last, wanted)
		}
		live, result, answer := w.compareSum(c.Before, asked)
		if result == nil {
			return answer
		}
		// What production has changed since the first write is not the shadow's doing.
		was = patched(live, mergePatch(c.Before, was))
		if c.apart {
			result = changedLike(changedLike(was, last, wanted), live, result)
		}
		c.Before, c.After = live, result
	case status:
		c.After = wanted // The server cannot check the status of what it does not have.
	default:
		var answer reply
		if c.After, c.Unchecked, answer = w.tryCreate(c, wanted); c.After == nil {
			return answer
		}
	}
	if status {
		c.After, c.statusWritten = withStatus(was, c.After), true
	} else if c.statusWritten && !w.hasOwnRules() {
		c.After = withStatus(c.After, was)
	}
	c.After.SetGeneration(nextGeneration(was, c.After))
	// The server would give the whole sum to one field manager.
	c.After.SetManagedFields(was.GetManagedFields())
	if w.isApply() {
		c.After.SetManagedFields(wanted.GetManagedFields())
	}
	return w.commit(was, c)
}

// hasOwnRules reports whether the write is to a subresource such as resize or approval. That
// changes what no other write may, and ignores the rest, so it cannot be part of a sum.
func (w writer) hasOwnRules() bool {
	return !slices.Contains([]string{"", "status", "scale"}, w.Subresource)
}

func (w writer) wanted(current object) (object, error) {
	if w.isApply() {
		return w.upstream.serverSideApply(w.request, current)
	}
	return w.applyTo(current)
}

// compareSum asks the server about all that leads from before to wanted. It keeps to
// the request's verb, since the user may be allowed to patch and not to update.
func (w writer) compareSum(before, wanted object) (live, result object, answer reply) {
	wanted = wanted.DeepCopy()
	wanted.SetResourceVersion(before.GetResourceVersion())
	wanted.SetManagedFields(before.GetManagedFields())
	sum := mergePatch(before, wanted)
	if w.Verb == "patch" {
		return w.compare(string(types.MergePatchType), func(object) []byte { return sum })
	}
	return w.compare(runtime.ContentTypeJSON, func(live object) []byte { return encodeObject(patched(cmp.Or(live, before), sum)) })
}

// compare returns the result of a dry run, and the very version that it was made
// from. The result is nil if it failed. live is nil if the object does not exist.
func (w writer) compare(contentType string, body func(live object) []byte) (live, result object, answer reply) {
	for range maxTries {
		if live, answer = w.upstream.get(w.request, w.objectPath(), ""); live == nil && answer.code != http.StatusNotFound {
			return nil, nil, answer
		}
		if answer = w.upstream.send(w.request, w.http.Method, w.Path, w.http.URL.RawQuery, contentType, body(live)); !answer.ok() {
			return live, nil, answer
		}
		// A dry run keeps the resourceVersion.
		result = decodeObject(answer.body)
		if result == nil || result.GetResourceVersion() == "" || (live != nil && live.GetResourceVersion() == result.GetResourceVersion()) {
			return live, result, answer
		}
	}
	return live, nil, failure(apierrors.NewConflict(w.resource(), w.Name, errors.New("it changes too often to be compared")))
}

// nextGeneration counts each write that changes the spec. The server sees their sum as one.
func nextGeneration(was, now object) int64 {
	generation := was.GetGeneration()
	if generation > 0 && !reflect.DeepEqual(without(was.Object, "metadata", "status"), without(now.Object, "metadata", "status")) {
		generation++
	}
	return generation
}
