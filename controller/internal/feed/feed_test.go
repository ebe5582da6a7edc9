package feed

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
)

// controller-runtime starts an informer with the very object that a reconcile passed to Get.
func TestWhatIsReadIntoTheExampleStaysOutOfEvents(t *testing.T) {
	var events stream
	newInformer := new(Feeds).Informers(scheme.Scheme, func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		events.feed = source.(*feed)
		return toolscache.NewSharedIndexInformer(source, example, resync, indexers)
	})
	example := &corev1.Secret{}
	newInformer(&toolscache.ListWatch{}, example, 0, nil)
	example.Data = map[string][]byte{"token": []byte("another Secret's")}

	if got := events.stub(toolscache.NewObjectName("ns", "gone"), version{}).(*corev1.Secret); got.Name != "gone" || got.Data != nil {
		t.Errorf("got %v", got)
	}
}
