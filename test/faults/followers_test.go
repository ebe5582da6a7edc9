package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/subject"
)

func TestAFollowerAndItsRootHaveOneOwner(t *testing.T) {
	f := quick(t, shortLease)
	defer f.judge()
	steps := 4
	if *all {
		steps = 200
	}
	routes := map[string]string{}
	f.create(4, "", busy())
	f.create(8, "", idle())
	for _, root := range f.list() {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "of-" + root.Name}}
		harness.Must(t, controllerutil.SetControllerReference(&root, secret, f.cluster.Scheme))
		f.cluster.Create(t, secret)
		routes[root.Name] = "prod"
	}
	for _, environment := range []string{"prod", "prod", "laptop"} {
		f.join(environment, "--followers")
	}

	names, tally := f.names(), map[string]int{}
	for step := range steps {
		switch environment := []string{"prod", "prod", "laptop"}[step/4%3]; step % 4 {
		case 1:
			f.join(environment, "--followers")
			tally["joins"]++
		case 3:
			// To kill the young ones would look like a crash loop, and keep those that join waiting.
			f.running(environment)[0].kill()
			tally["kills"]++
		default:
			name := names[rand.N(len(names))]
			routes[name] = map[string]string{"prod": "laptop", "laptop": "prod"}[routes[name]]
			f.route(routes[name], name)
			tally["handovers"]++
		}
		f.awaitFollowers(time.Now(), routes)
	}
	t.Logf("%v, and %d runs", tally, len(f.history().Runs))
	f.cluster.ExpectWrites(t, sandbox.Filter{Namespace: f.namespace, Resource: "secrets"}, len(names))
}

// awaitFollowers waits until each root's follower has been reconciled where the root is routed.
func (f *fleet) awaitFollowers(since time.Time, routes map[string]string) {
	f.t.Helper()
	f.await("the followers to be at work", func() error {
		served := map[string]bool{}
		for _, run := range slices.Backward(f.history().Runs) {
			if run.Began.Before(since) {
				break
			}
			if subject.ByFollower(run) && strings.HasPrefix(run.Process, routes[run.Saw.Name]) {
				served[run.Saw.Name] = true
			}
		}
		if len(served) < len(routes) {
			return fmt.Errorf("only those of %v are", served)
		}
		return nil
	})
}
