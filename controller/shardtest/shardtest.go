// Package shardtest runs several instances of an operator in one test, and says
// which environment reconciled an object.
//
// It starts no API server: give it the rest.Config of envtest, or of any cluster.
// Tests that run at the same time need different operator names, or their
// instances would share the work. Under Ginkgo, pass GinkgoTB().
package shardtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/protocol/format"
)

// Options describe the operator under test. Setup is required.
type Options struct {
	// Envshard is for every instance, but for its Environment. Operator defaults
	// to "test", and LeaseNamespace to "default". That namespace must exist.
	Envshard controller.Options
	// Manager is for every instance too. Leader election and the metrics and
	// probe servers are turned off, and controllers may share a name.
	Manager manager.Options
	// Setup adds the controllers to one instance's manager. Each call must make
	// reconcilers of its own, with that manager's client.
	Setup func(manager.Manager) error
	// Timeout is how long a method waits before it fails the test. Default 1m.
	Timeout time.Duration
}

// An Operator is the instances of one test. Its methods fail that test in place
// of returning an error, so call them from the test's goroutine.
type Operator struct {
	t       testing.TB
	config  *rest.Config
	options Options
	client  client.Client
	running []*instance

	mu sync.Mutex
	// history has the environments that each object went through.
	history map[types.UID][]string
}

// New returns an operator with no instance yet. When the test ends, its
// instances stop and its Leases are deleted. Objects are left as they are, and
// one that a later test uses again waits a lease duration for its new owner.
func New(t testing.TB, config *rest.Config, options Options) *Operator {
	t.Helper()
	if config == nil || options.Setup == nil {
		t.Fatal("shardtest.New needs a rest.Config and Options.Setup, and got nil")
	}
	o := &Operator{t: t, config: config, options: options, history: map[types.UID][]string{}}
	o.options.Timeout = cmp.Or(options.Timeout, time.Minute)
	o.options.Envshard.Operator = o.clean(cmp.Or(options.Envshard.Operator, "test"))
	o.options.Envshard.LeaseNamespace = o.clean(cmp.Or(options.Envshard.LeaseNamespace, "default"))
	var err error
	o.client, err = client.New(config, client.Options{Scheme: options.Manager.Scheme})
	o.must(err)
	t.Cleanup(o.deleteLeases)
	return o
}

// Route sets an object's route, such as "laptop" or "laptop,prod", and updates
// the object with the server's reply. It may be a Namespace.
func (o *Operator) Route(object client.Object, route string) {
	o.t.Helper()
	key := cmp.Or(strings.TrimSpace(o.options.Envshard.RouteAnnotation), format.DefaultKeys(o.options.Envshard.Operator).Route)
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: route}}})
	o.must(err)
	o.must(o.client.Patch(context.Background(), object, client.RawPatch(types.MergePatchType, patch)))
}

// Await waits until the latest reconcile of an object was by an environment.
func (o *Operator) Await(object client.Object, environment string) {
	o.t.Helper()
	environment = o.clean(environment)
	o.wait(fmt.Sprintf("%s to reconcile %s", environment, client.ObjectKeyFromObject(object)), func() error {
		by := o.ReconciledBy(object)
		if len(by) == 0 {
			return errors.New("nobody has reconciled it")
		}
		if by[len(by)-1] != environment {
			return fmt.Errorf("it was reconciled by %s", strings.Join(by, ", then "))
		}
		return nil
	})
}

// ReconciledBy returns the environments that have reconciled an object, in order,
// with one entry for each stay: "prod", "laptop", "prod". A reconcile counts once
// it has returned, with or without an error, and so does a cleanup.
func (o *Operator) ReconciledBy(object client.Object) []string {
	o.t.Helper()
	if object.GetUID() == "" {
		o.t.Fatalf("shardtest: %s has no uid: pass the object that Create or Get filled in", client.ObjectKeyFromObject(object))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.history[object.GetUID()])
}

func (o *Operator) record(uid types.UID, environment string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.history[uid] = slices.Compact(append(o.history[uid], environment))
}

// wait polls check. It does not sit out the timeout for an instance that has died.
func (o *Operator) wait(what string, check func() error) {
	o.t.Helper()
	for deadline := time.Now().Add(o.options.Timeout); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if slices.ContainsFunc(o.running, (*instance).ended) {
			o.t.Fatalf("shardtest: an instance ended during the wait for %s", what)
		}
		if time.Now().After(deadline) {
			o.t.Fatalf("shardtest: waited %s for %s: %v", o.options.Timeout, what, err)
		}
	}
}

func (o *Operator) clean(name string) string {
	o.t.Helper()
	name, err := format.ParseName(name)
	o.must(err)
	return name
}

func (o *Operator) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatalf("shardtest: %v", err)
	}
}
