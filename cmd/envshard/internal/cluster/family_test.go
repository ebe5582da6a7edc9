package cluster

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/fake"

	"envshard.dev/envshard/internal/protocol/format"
)

func TestAFamilyRemembersOnlyItsLatestDeletedChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scheme := runtime.NewScheme()
		if err := corev1.AddToScheme(scheme); err != nil {
			t.Fatal(err)
		}
		f := &Family{connection: &Connection{timeout: time.Second}, content: fake.NewSimpleDynamicClient(scheme), members: map[types.UID]bool{"root": true}}
		child := Version{Object: Object{format.Kind{Version: "v1", Kind: "Pod", Resource: "pods"}, metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: "root"}}}}}
		for i := range maxDeleted + 10 {
			// It has gone by the time that it is read.
			child.UID = types.UID(strconv.Itoa(i))
			f.locked(func(v Version) { f.sawHead(t.Context(), v) })(child)
			synctest.Wait()
		}
		if len(f.members) != 1+maxDeleted || !f.members["root"] || !f.members[child.UID] {
			t.Errorf("it has %d members", len(f.members))
		}
	})
}
