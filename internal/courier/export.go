package courier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/courier/internal/extract"
)

// The annotations on an Export's ConfigMap.
const (
	// sourceAnnotation names the object that the data came from.
	sourceAnnotation = "courier.envshard.dev/source"
	// lineageAnnotation lists the Exports that the data has passed through.
	lineageAnnotation = "courier.envshard.dev/exports"
)

// exportReconciler has no Finalize, so an Export has no finalizer. Its watch
// belongs to the pool, which ends it when the Export is deleted or released.
type exportReconciler struct {
	client     client.Client
	live       client.Reader
	configMaps children[corev1.ConfigMap, *corev1.ConfigMap]
	sources    sources
	kinds      kindList
}

func (r *exportReconciler) Reconcile(ctx context.Context, export *v1alpha1.Export) (reconcile.Result, error) {
	if export.DeletionTimestamp != nil {
		return reconcile.Result{}, nil // the garbage collector may be removing the ConfigMap
	}
	err := r.sync(ctx, export)
	o := outcome{ready: err == nil, reason: reasonExported, message: fmt.Sprintf("ConfigMap %q is current", configMapName(export)), err: err}
	generation := export.Generation
	if err := writeStatus(ctx, r.client, r.live, export, func(e *v1alpha1.Export) { o.record(&e.Status, generation) }); err != nil {
		return reconcile.Result{}, err
	}
	return o.result(export.Status)
}

// Deleted removes the ConfigMap at once. If a crash prevents that, the garbage
// collector does it, which is why no finalizer is needed.
func (r *exportReconciler) Deleted(ctx context.Context, export *v1alpha1.Export) error {
	configMap, err := r.configMaps.getLive(ctx, export, configMapName(export))
	if err != nil && reasonOf(err) != reasonNameTaken {
		return err
	}
	return r.configMaps.delete(ctx, configMap)
}

func (r *exportReconciler) sync(ctx context.Context, export *v1alpha1.Export) error {
	name := configMapName(export)
	wanted, failure := r.render(ctx, export)
	settled := func(configMap *corev1.ConfigMap) bool {
		if failure != nil {
			return mayStay(configMap, export, failure)
		}
		return wanted.storedIn(configMap)
	}

	configMap, err := r.configMaps.get(ctx, export, name, settled)
	switch {
	case err != nil:
		return err
	case configMap != nil && settled(configMap):
		return failure
	case failure != nil:
		return cmp.Or(r.configMaps.delete(ctx, configMap), failure)
	}
	_, err = r.configMaps.put(ctx, export, name, configMap, wanted.fill)
	return err
}

// mayStay is whether a ConfigMap that cannot be brought up to date keeps its
// last data. It does, so that a typo or a laptop's flags break no consumer,
// unless the source is withdrawn or the Export has turned to another.
func mayStay(configMap *corev1.ConfigMap, export *v1alpha1.Export, failure error) bool {
	switch reasonOf(failure) {
	case reasonSourceNotAllowed, reasonSourceNotFound, reasonKindNotInstalled:
		return false
	case reasonCycle, reasonAPIError:
		// A deletion would travel round the cycle, and hide it.
		return true
	}
	return configMap.Annotations[sourceAnnotation] == sourceName(export)
}

func (r *exportReconciler) render(ctx context.Context, export *v1alpha1.Export) (exported, error) {
	source, err := r.source(ctx, export)
	if err != nil {
		return exported{}, err
	}

	// Data that has been through this Export must not come in again: each write
	// could change the source, and so call for the next.
	lineage := strings.FieldsFunc(source.GetAnnotations()[lineageAnnotation], func(r rune) bool { return r == ',' })
	if slices.Contains(lineage, export.Name) {
		return exported{}, stalled(reasonCycle, "the source is made from this Export's own ConfigMap. Give one of the Exports in its annotation %s another source", lineageAnnotation)
	}

	data, err := extract.Values(export.Spec.Values, source.Object)
	switch {
	case errors.Is(err, extract.ErrInvalid):
		return exported{}, stalled(reasonInvalidPath, "%v", err)
	case errors.Is(err, extract.ErrTooLarge):
		return exported{}, stalled(reasonTooLarge, "%v", err)
	case err != nil:
		return exported{}, stalled(reasonPathNotFound, "%v", err)
	}
	return exported{data: data, source: sourceName(export), lineage: strings.Join(append(lineage, export.Name), ",")}, nil
}

func (r *exportReconciler) source(ctx context.Context, export *v1alpha1.Export) (*unstructured.Unstructured, error) {
	kind := sourceKind(export)
	if err := r.kinds.check(r.client.RESTMapper(), kind); err != nil {
		return nil, cmp.Or(r.sources.unwatch(ctx), err)
	}
	source := &unstructured.Unstructured{}
	source.SetGroupVersionKind(kind)
	err := r.sources.get(ctx, kind, client.ObjectKey{Namespace: export.Namespace, Name: export.Spec.Source.Name}, source)
	if reasonOf(err) == reasonAPIError {
		if namespaced, lookupErr := r.client.IsObjectNamespaced(source); lookupErr == nil && !namespaced {
			return nil, cmp.Or(r.sources.unwatch(ctx), stalled(reasonKindNotAllowed, "%s is cluster-scoped, and an Export reads only its own namespace", kind.Kind))
		}
	}
	return source, err
}

// exported is what an Export's ConfigMap should have.
type exported struct {
	data            map[string]string
	source, lineage string
}

func (e exported) fill(configMap *corev1.ConfigMap) {
	configMap.Data, configMap.BinaryData = maps.Clone(e.data), nil
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, sourceAnnotation, e.source)
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, lineageAnnotation, e.lineage)
}

func (e exported) storedIn(configMap *corev1.ConfigMap) bool {
	return maps.Equal(configMap.Data, e.data) && len(configMap.BinaryData) == 0 &&
		configMap.Annotations[sourceAnnotation] == e.source && configMap.Annotations[lineageAnnotation] == e.lineage
}

func configMapName(export *v1alpha1.Export) string {
	return cmp.Or(export.Spec.ConfigMapName, export.Name)
}

func sourceKind(export *v1alpha1.Export) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(export.Spec.Source.APIVersion, export.Spec.Source.Kind)
}

func sourceName(export *v1alpha1.Export) string {
	return sourceKind(export).GroupKind().String() + "/" + export.Spec.Source.Name
}
