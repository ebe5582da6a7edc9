package crashnote

import (
	"context"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
)

// Proofs returns the message of each of a Pod's containers that has ended. Nothing else
// proves a death: a Pod that was deleted, or whose node is lost, may run on.
func Proofs(pod *corev1.Pod) (messages []string) {
	// A sidecar is an init container.
	for _, container := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		for _, ended := range []*corev1.ContainerStateTerminated{container.LastTerminationState.Terminated, container.State.Terminated} {
			if ended != nil {
				messages = append(messages, ended.Message)
			}
		}
	}
	return messages
}

// Watch gives witness the [Proofs] of the Pods in a namespace, until ctx ends. Without
// permission to watch Pods it says so, and returns.
func Watch(ctx context.Context, core rest.Interface, namespace string, log logr.Logger, witness func(message string)) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	informer := toolscache.NewSharedInformer(toolscache.NewListWatchFromClient(core, "pods", namespace, fields.Everything()), &corev1.Pod{}, 0)
	// These two fail only for an informer that has started.
	_ = informer.SetTransform(func(item any) (any, error) {
		pod, ok := item.(*corev1.Pod)
		if !ok {
			return item, nil
		}
		for _, message := range Proofs(pod) {
			witness(message)
		}
		// The store needs no more than this.
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}}, nil
	})
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *toolscache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
			return
		}
		log.Info(`A crashed peer's objects will wait for its Lease, because the operator may not watch Pods. Run "envshard rbac" to print the Role this needs`, "namespace", namespace)
		stop()
	})
	informer.RunWithContext(ctx)
}
