package courier

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// madeForAnnotation on a Secret names its Token. Unlike an owner reference, it
// survives a restore from a backup and an orphaning deletion.
const madeForAnnotation = "courier.envshard.dev/made-for"

// findOrphan returns the child that courier made for an object of owner's name,
// if no other object controls it. Otherwise it returns nil.
func (c children[T, P]) findOrphan(ctx context.Context, owner client.Object, name string) (P, error) {
	child := P(new(T))
	if err := c.live.Get(ctx, client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}, child); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if ref := metav1.GetControllerOf(child); ref != nil {
		sameKind := strings.HasPrefix(ref.APIVersion, v1alpha1.GroupVersion.Group+"/") && ref.Kind == reflect.TypeOf(owner).Elem().Name()
		if !sameKind || ref.Name != owner.GetName() {
			return nil, nil
		}
	}
	if child.GetLabels()[managedByLabel] != managedBy || !c.madeFor(child, owner) {
		return nil, nil
	}
	return child, nil
}

// adopt makes owner the controller of the child that findOrphan finds. It
// returns nil if there is none, or if owner is on its way out.
func (c children[T, P]) adopt(ctx context.Context, owner client.Object, name string) (P, error) {
	child, err := c.findOrphan(ctx, owner, name)
	if child == nil || metav1.IsControlledBy(child, owner) {
		return child, err
	}
	// The cached owner may not yet show the deletion that orphaned the child.
	// Adopting it then would have the garbage collector delete it after all.
	current, _ := reflect.New(reflect.TypeOf(owner).Elem()).Interface().(client.Object)
	err = c.live.Get(ctx, client.ObjectKeyFromObject(owner), current)
	if err != nil || current.GetUID() != owner.GetUID() || current.GetDeletionTimestamp() != nil {
		return nil, client.IgnoreNotFound(err)
	}

	if err := c.setController(owner, child); err != nil {
		return nil, err
	}
	if secret, ok := client.Object(child).(*corev1.Secret); ok {
		forgetTokens(secret)
		markSecret(secret, owner)
	}
	if err := c.client.Update(ctx, child); err != nil {
		return nil, fmt.Errorf("cannot take back %s %q: %w", c.kind(), name, err)
	}
	return child, nil
}

// orphan takes owner's reference off a child. The garbage collector does the
// same, but misses a child that is too new for its cache, and deletes it later.
func (c children[T, P]) orphan(ctx context.Context, owner client.Object, child P) error {
	if child == nil || !metav1.IsControlledBy(child, owner) {
		return nil
	}
	before, _ := child.DeepCopyObject().(P)
	if err := controllerutil.RemoveOwnerReference(owner, child, c.client.Scheme()); err != nil {
		return err
	}
	if err := c.client.Patch(ctx, child, client.StrategicMergeFrom(before)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("cannot orphan %s %q: %w", c.kind(), child.GetName(), err)
	}
	return nil
}

func markSecret(secret *corev1.Secret, token client.Object) {
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, madeForAnnotation, token.GetName())
}

// forgetTokens keeps an adopted Secret's tokens from being trusted or revoked.
// They may have been revoked since the backup, or still serve the Token that
// was backed up, in another cluster. Consumers keep the text until it is replaced.
func forgetTokens(secret *corev1.Secret) {
	delete(secret.Annotations, recordAnnotation)
	if !immutable(secret) {
		delete(secret.Data, replacedKey)
	}
}

func secretMadeFor(secret *corev1.Secret, owner client.Object) bool {
	if name, ok := secret.Annotations[madeForAnnotation]; ok {
		return name == owner.GetName()
	}
	// Earlier versions did not name the Token. Their record shows that courier
	// wrote the Secret, and from which credentials.
	var credentials string
	if token, ok := owner.(*v1alpha1.Token); ok && token.Spec.OAuth2 != nil {
		credentials = token.Spec.OAuth2.CredentialsSecret
	}
	g := readHolding(secret).current
	return g != nil && g.Credentials == credentials
}

// configMapMadeFor reads the lineage, which ends with the ConfigMap's own Export.
func configMapMadeFor(configMap *corev1.ConfigMap, export client.Object) bool {
	return strings.HasSuffix(","+configMap.Annotations[lineageAnnotation], ","+export.GetName())
}
