package courier

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// These say how recent a list must be. An API server before 1.31 reads every
// Secret from etcd for an exact one, so that is only for the rare case.
const exactly, roughly = "", "0"

// usedElsewhere reports whether another Token, in any namespace, delivers the
// same token and will revoke it in its turn. Some issuers give a client one
// token however often it asks.
func (d *delivery) usedElsewhere(ctx context.Context, g *grant, version string) (bool, error) {
	copies := &metav1.PartialObjectMetadataList{}
	copies.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	asOf := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: version}}
	if err := d.live.List(ctx, copies, client.MatchingLabels{digestLabel: hash(g.Text)}, asOf); apierrors.IsForbidden(err) && controller.IsShadow(ctx) {
		return false, nil // Its user may have only one namespace, and it revokes nothing.
	} else if err != nil {
		return false, fmt.Errorf("cannot look for other Tokens that use it: %w", err)
	}
	for _, found := range copies.Items {
		key := client.ObjectKey{Namespace: found.Namespace, Name: found.Annotations[madeForAnnotation]}
		if key.Name == "" || key == client.ObjectKeyFromObject(d.token) {
			continue
		}
		if used, err := d.delivers(ctx, key, g); used {
			return true, nil
		} else if err != nil && !apierrors.IsNotFound(err) {
			return false, fmt.Errorf("cannot tell whether another Token uses it: %w", err)
		}
	}
	return false, nil
}

// delivers is false for a Token that is being deleted or withdrawn. Otherwise
// two that end together would each leave the revocation to the other.
func (d *delivery) delivers(ctx context.Context, key client.ObjectKey, g *grant) (bool, error) {
	token, secret, credentials := &v1alpha1.Token{}, &corev1.Secret{}, &corev1.Secret{}
	if err := d.live.Get(ctx, key, token); err != nil || token.DeletionTimestamp != nil {
		return false, err
	}
	key.Name = secretName(token)
	if err := d.live.Get(ctx, key, secret); err != nil || !metav1.IsControlledBy(secret, token) {
		return false, err
	}
	theirs := readHolding(secret).current
	if theirs == nil || !theirs.same(g) || theirs.Credentials == "" {
		return false, nil
	}
	key.Name = theirs.Credentials
	err := d.sources.getLive(ctx, corev1.SchemeGroupVersion.WithKind("Secret"), key, credentials)
	return reasonOf(err) != reasonSourceNotAllowed, nil
}
