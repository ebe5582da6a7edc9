package courier

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// A revocation copy is a second Secret with an OAuth2 Token's tokens. In a
// foreground deletion the garbage collector deletes the Token's own Secret
// without waiting for courier, and a token cannot be revoked without its text.
// A finalizer on that Secret would keep the text too, but would block its
// namespace for good once courier is uninstalled or rolled back.
//
// The copy belongs to the credentials, without which it is of no use.
const (
	copyType corev1.SecretType = "courier.envshard.dev/revocation"
	// tokenUIDAnnotation tells a Token's copy from one that a backup brought back.
	tokenUIDAnnotation = "courier.envshard.dev/token-uid"
	// digestLabel is a hash of the current token, to find the Tokens that share it.
	digestLabel = "courier.envshard.dev/digest"

	copyRetry = 10 * time.Second
)

// A copyVersion tells whether a revocation copy has to be written again. It is
// zero if there is no copy.
type copyVersion struct {
	checksum    string
	credentials types.UID
}

func copyName(token *v1alpha1.Token) string { return "courier-revocation-" + hash(token.Name)[:16] }

// getCopy returns nil if there is none, or if the Secret of that name is a stranger's.
func (d *delivery) getCopy(ctx context.Context) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	err := d.live.Get(ctx, client.ObjectKey{Namespace: d.token.Namespace, Name: copyName(d.token)}, secret)
	if err != nil || secret.Type != copyType {
		return nil, client.IgnoreNotFound(err)
	}
	return secret, nil
}

// recoverFromCopy schedules the revocation of tokens that the Token's own
// Secret has lost. It does not deliver them again: they may be revoked already.
func (d *delivery) recoverFromCopy(ctx context.Context) error {
	secret, err := d.getCopy(ctx)
	if secret == nil || secret.Annotations[tokenUIDAnnotation] != string(d.token.UID) {
		return err
	}
	copied := readHolding(secret)
	if copied.current != nil && len(secret.OwnerReferences) > 0 {
		d.held.copied = copyVersion{copied.current.Checksum, secret.OwnerReferences[0].UID}
	}
	if d.held.current == nil {
		d.held.absorb(copied, time.Now().Add(d.grace))
	}
	return nil
}

// saveCopy writes the copy once for each token, so it may go on listing a
// replaced one that has been revoked since.
func (d *delivery) saveCopy(ctx context.Context, credentials *corev1.Secret) error {
	if d.held.current == nil {
		return nil
	}
	version := copyVersion{d.held.current.Checksum, credentials.UID}
	if d.held.copied == version {
		return nil
	}
	secret := &corev1.Secret{Type: copyType, ObjectMeta: metav1.ObjectMeta{
		Namespace: d.token.Namespace, Name: copyName(d.token),
		Labels:          map[string]string{digestLabel: hash(d.held.current.Text)},
		Annotations:     map[string]string{madeForAnnotation: d.token.Name, tokenUIDAnnotation: string(d.token.UID)},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: credentials.Name, UID: credentials.UID}},
	}}
	d.held.fill(secret)

	old, err := d.getCopy(ctx)
	switch {
	case old != nil:
		secret.ResourceVersion = old.ResourceVersion
		err = d.client.Update(ctx, secret)
	case err == nil:
		err = d.client.Create(ctx, secret)
	}
	if err != nil {
		// The cause stays out of the status. If its text differed each time, each
		// write of the status would set off the next try.
		log.FromContext(ctx).Info("Cannot write the revocation copy", "secret", secret.Name, "cause", d.held.redact(err))
		return retrying(reasonStoreFailed, "cannot write Secret %q, which keeps the token for its revocation. courier's log has the cause", secret.Name)
	}
	d.held.copied = version
	return nil
}

func (d *delivery) deleteCopy(ctx context.Context) error {
	secret, err := d.getCopy(ctx)
	if err == nil {
		err = d.secrets.delete(ctx, secret)
	}
	if err == nil {
		d.held.copied = copyVersion{}
	}
	return err
}
