package dryrun

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// create makes an object that the ledger lacks. c may say that its namesake was deleted.
func (w writer) create(c Change, wanted object) reply {
	created, unchecked, answer := w.tryCreate(c, wanted)
	if created == nil {
		return answer
	}
	if w.isApply() {
		created.SetManagedFields(wanted.GetManagedFields())
	}
	w.Name = created.GetName()
	answer.body = w.commit(nil, Change{Before: c.Before, After: created, Replaced: c.Before != nil, Unchecked: unchecked}).body
	return answer
}

// tryCreate returns what the server would store of an object that exists only in dry
// runs, or nil and the refusal. An update of such an object is tried as a create too.
//
// The server knows nothing of earlier dry runs, and would refuse things that a real run is
// allowed. So it is asked about a stand-in, without whatever depends on those. If even that
// fails for such a cause, the object is taken as it was sent, and unchecked says why.
func (w writer) tryCreate(c Change, wanted object) (created object, unchecked string, answer reply) {
	asked, namespace := wanted.DeepCopy(), w.key().namespace
	if c.After != nil {
		asked.SetResourceVersion("")
		asked.SetManagedFields(nil)
		removeJobSelector(asked)
	}
	restoreAddresses := w.removeOwnAddresses(c, asked)
	home, _ := w.ledger.change(key{resource: corev1.SchemeGroupVersion.WithResource("namespaces"), name: namespace})
	inNewNamespace := home.After != nil && !home.isLive()
	if inNewNamespace {
		asked.SetNamespace(metav1.NamespaceDefault)
	}
	post := func() reply {
		path := w.collectionPath(namespace)
		if inNewNamespace {
			path = w.collectionPath(metav1.NamespaceDefault)
		}
		return w.upstream.send(w.request, http.MethodPost, path, w.http.URL.RawQuery, runtime.ContentTypeJSON, encodeObject(asked))
	}

	answer = post()
	// The server looks for a namesake last, so this one has passed validation and admission.
	hasNamesake := apierrors.IsAlreadyExists(answer.err()) && (c.Before != nil || inNewNamespace)
	if hasNamesake {
		asked.SetName("x" + rand.String(15))
		answer = post()
		answer.body = bytes.ReplaceAll(answer.body, []byte(asked.GetName()), []byte(w.Name))
	}
	switch created = decodeObject(answer.body); {
	case answer.ok() && created != nil && created.GetKind() != "Status":
		restoreAddresses(created)
	case answer.ok(): // A Binding is not sent back.
		created = asSent(wanted)
	case hasNamesake, inNewNamespace && !namesAField(answer), w.isCausedByDryRun(answer):
		created, unchecked = asSent(wanted), answer.status().Message
		answer = success(created)
	default:
		return nil, "", answer
	}
	created.SetNamespace(namespace)
	if c.After != nil && created.GetUID() != "" {
		// Each dry run makes up a uid, which a Job also has in its labels.
		created = decodeObject(bytes.ReplaceAll(encodeObject(created), []byte(created.GetUID()), []byte(c.After.GetUID())))
		created.SetCreationTimestamp(c.After.GetCreationTimestamp())
	}
	return created, unchecked, answer
}

// asSent adds what every stored object has.
func asSent(wanted object) object {
	o := wanted.DeepCopy()
	o.SetName(cmp.Or(o.GetName(), o.GetGenerateName()+rand.String(5)))
	o.SetUID(uuid.NewUUID())
	o.SetCreationTimestamp(metav1.Now())
	return o
}

// namesAField reports whether a refusal is of the object's own content.
func namesAField(answer reply) bool {
	details := answer.status().Details
	return apierrors.IsInvalid(answer.err()) && details != nil && slices.ContainsFunc(details.Causes, func(c metav1.StatusCause) bool { return c.Field != "" })
}

// isCausedByDryRun reports whether admission misses an object that a dry run has created,
// such as a Pod's ServiceAccount or a binding's Role, or counts a deleted one against a quota.
func (w writer) isCausedByDryRun(answer reply) bool {
	message := strings.ToLower(answer.status().Message)
	overQuota, missesObject := strings.Contains(message, "exceeded quota"), strings.Contains(message, "found")
	return (overQuota || missesObject) && w.ledger.anyNear(w.Namespace, func(k key, c Change) bool {
		if c.Before != nil {
			return overQuota && (c.After == nil || c.Replaced) && k.resource == w.key().resource
		}
		return c.After != nil && (strings.Contains(message, `"`+k.name+`" not found`) || strings.Contains(message, "with name "+k.name+" was found")) &&
			strings.Contains(message, strings.ToLower(c.After.GetKind()))
	})
}

// removeJobSelector takes out what the server generates for a Job, and refuses to be sent.
func removeJobSelector(o object) {
	manual, _, _ := unstructured.NestedBool(o.Object, "spec", "manualSelector")
	if o.GroupVersionKind() != batchv1.SchemeGroupVersion.WithKind("Job") || manual {
		return
	}
	unstructured.RemoveNestedField(o.Object, "spec", "selector")
	for _, label := range []string{batchv1.ControllerUidLabel, batchv1.JobNameLabel, "controller-uid", "job-name"} {
		unstructured.RemoveNestedField(o.Object, "spec", "template", "metadata", "labels", label)
	}
}
