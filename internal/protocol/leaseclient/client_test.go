package leaseclient_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/lease"
)

const namespace = "default"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, config *rest.Config, namespace, group string) *leaseclient.Client {
	t.Helper()
	client, err := leaseclient.New(config, namespace, group, time.Minute)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestClient(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{Progress: os.Stderr})
	must(t, err)
	defer cluster.Stop()
	admin := coordinationclient.NewForConfigOrDie(cluster.Config()).Leases(namespace)
	client := connect(t, cluster.Config(), namespace, "op")
	write := func(t *testing.T, record lease.Record) error {
		return client.Write(t.Context(), lease.Request{Record: record})
	}
	read := func(t *testing.T, name string) lease.Record {
		t.Helper()
		stored, err := admin.Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
		return lease.RecordOf(stored)
	}
	create := func(t *testing.T, name string) lease.Record {
		t.Helper()
		must(t, write(t, lease.Record{Name: name, Holder: "a", Duration: 1500 * time.Millisecond, Data: "data"}))
		return read(t, name)
	}
	lost := func(t *testing.T, what string, err error) {
		t.Helper()
		if !leaseclient.Lost(err) {
			t.Errorf("%s was not lost: %v", what, err)
		}
	}

	t.Run("every write is a compare-and-swap", func(t *testing.T) {
		first := create(t, "swapped")
		if first.Holder != "a" || first.Data != "data" || first.Duration != 2*time.Second {
			t.Errorf("stored %+v", first)
		}
		must(t, write(t, first))
		lost(t, "a second create", write(t, lease.Record{Name: first.Name}))
		lost(t, "a stale update", write(t, first))
		lost(t, "a stale delete", client.Write(t.Context(), lease.Request{Record: first, Delete: true}))
	})

	t.Run("a renewal does not bring a deleted Lease back", func(t *testing.T) {
		record := create(t, "deleted")
		must(t, client.Write(t.Context(), lease.Request{Record: record, Delete: true}))
		lost(t, "an update of a deleted Lease", write(t, record))
	})

	t.Run("a Lease that lost its label gets it back", func(t *testing.T) {
		create(t, "unlabelled")
		_, err := admin.Patch(t.Context(), "unlabelled", types.MergePatchType, []byte(`{"metadata":{"labels":null}}`), metav1.PatchOptions{})
		must(t, err)
		lost(t, "the create", write(t, lease.Record{Name: "unlabelled"}))
		stored, err := admin.Get(t.Context(), "unlabelled", metav1.GetOptions{})
		must(t, err)
		if stored.Labels[lease.GroupLabel] != "op" {
			t.Errorf("its labels are %v", stored.Labels)
		}
	})

	t.Run("an error names the way out", func(t *testing.T) {
		_, err := admin.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "taken"}}, metav1.CreateOptions{})
		must(t, err)
		nobody, err := cluster.User("nobody")
		must(t, err)
		for want, client := range map[string]*leaseclient.Client{
			"choose another Lease namespace":   client,
			"envshard rbac":                    connect(t, nobody, namespace, "op"),
			"kubectl create namespace nowhere": connect(t, cluster.Config(), "nowhere", "op"),
		} {
			err := client.Write(t.Context(), lease.Request{Record: lease.Record{Name: "taken"}})
			if err == nil || leaseclient.Lost(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a failure that says %q", err, want)
			}
		}
	})

	t.Run("the operator's rate limiter does not apply", func(t *testing.T) {
		config := cluster.Config()
		config.RateLimiter = flowcontrol.NewFakeNeverRateLimiter()
		must(t, connect(t, config, namespace, "op").Write(t.Context(), lease.Request{Record: lease.Record{Name: "unlimited"}}))
	})

	t.Run("a watch shows its own group in order", func(t *testing.T) {
		watcher, err := leaseclient.New(cluster.Config(), namespace, "watched", 10*time.Second)
		must(t, err)
		defer watcher.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		var tasks sync.WaitGroup
		defer tasks.Wait()
		defer cancel()
		events := make(chan lease.Event, 16)
		tasks.Go(func() {
			defer close(events)
			watcher.Watch(ctx, func(event lease.Event) { events <- event }, func(err error) { t.Log(err) })
		})
		next := func(want lease.EventType, records int) lease.Event {
			t.Helper()
			event, ok := <-events
			if !ok || event.Type != want || len(event.Records) != records {
				t.Fatalf("got %+v, want type %d with %d records", event, want, records)
			}
			return event
		}

		next(lease.Listed, 0)
		create(t, "of-another-group")
		must(t, watcher.Write(ctx, lease.Request{Record: lease.Record{Name: "watched", Holder: "a"}}))
		record := next(lease.Changed, 1).Records[0]
		must(t, watcher.Write(ctx, lease.Request{Record: record, Delete: true}))
		if last := next(lease.Deleted, 1).Records[0]; last.Name != "watched" || last.Holder != "a" {
			t.Errorf("the deletion shows %+v", last)
		}
		watcher.Relist("")
		next(lease.Listed, 0)
	})
}
