package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/sharding"
)

// farewellTimeout is how long past the drain timeout an instance tries to leave
// in good order. With the defaults that fits in a grace period of 10 s. A longer
// Lease tells of a slower API server, and costs the peers more if it is not released.
func farewellTimeout(lease time.Duration) time.Duration {
	return min(max(lease*3/10, 3*time.Second), 10*time.Second)
}

// run is the instance's life. Its work has a context of its own, because
// leaving takes Lease writes and handovers after stop has ended.
func (m *shardedManager) run(stop context.Context) error {
	in := m.instance
	ctx, cancel := context.WithCancel(logr.NewContext(context.WithoutCancel(stop), in.Log))
	stop, fail := context.WithCancelCause(stop)
	var tasks sync.WaitGroup
	launch := func(task func() error) {
		tasks.Go(func() {
			if err := task(); err != nil && ctx.Err() == nil {
				fail(err)
			}
		})
	}

	left, viewed := make(chan struct{}), make(chan struct{})
	firstView := sync.OnceFunc(func() { close(viewed) })
	launch(func() error {
		defer close(left)
		return in.Member.Run(ctx, sharding.Shell{
			Client: m.leases, Clock: in.Clock, Log: in.Log, Recorder: in.Recorder,
			Changed: func(view *sharding.View) {
				firstView()
				in.Review()
				m.singletons.follow(view, in.Config.IsDefault())
			},
		})
	})
	launch(func() error { return m.prepare(ctx, &tasks, viewed) })
	if m.guard != nil {
		launch(func() error { return m.guard.Run(ctx, m.heed) })
	}
	if err := m.singletons.run(stop, in.Member.LeaderPass()); err != nil {
		fail(err)
	}

	in.Log.Info("Leaving: draining reconciles, then releasing the Lease")
	in.Member.Leave()
	select {
	case <-left:
	case <-time.After(in.Config.DrainTimeout + farewellTimeout(in.Config.LeaseDuration)):
		in.Log.Info("Could not release the Lease; peers will wait for it to run out")
	}
	cancel()
	for _, s := range in.Stewards {
		s.Close()
	}
	waitAtMost(&tasks, time.Second)
	if err := context.Cause(stop); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// prepare opens the door once the instance could do its share of the work.
func (m *shardedManager) prepare(ctx context.Context, tasks *sync.WaitGroup, viewed <-chan struct{}) error {
	in := m.instance
	if slices.ContainsFunc(in.Config.Profile.Kinds, func(kind sharding.Kind) bool { return kind.Namespaced }) {
		switch err := in.Routes.Start(ctx); {
		case apierrors.IsForbidden(err) && len(m.cacheOptions.DefaultNamespaces) > 0:
			// An operator confined to some namespaces often has no ClusterRole.
			in.Log.Info("Routes on namespaces are ignored, because the operator may not list namespaces")
		case apierrors.IsForbidden(err):
			return fmt.Errorf(`%w. Run "envshard rbac" to print the Role this needs`, err)
		case err != nil:
			return err
		}
	}
	for _, s := range in.Stewards {
		if err := s.Start(ctx, tasks); err != nil {
			return err
		}
	}
	select {
	case <-viewed:
	case <-ctx.Done():
		return nil
	}
	m.awaitRightNamespace(ctx)
	m.door.block(nil)
	return nil
}

// awaitRightNamespace holds back an instance that would be the first in its
// Lease namespace while every claim is from another.
func (m *shardedManager) awaitRightNamespace(ctx context.Context) {
	in := m.instance
	for told := false; len(in.Member.View().Environments(sharding.Absent)) == 0; told = true {
		stranger, err := in.Stranger(ctx)
		if stranger != "" {
			err = errors.New(stranger)
		}
		if err == nil {
			return
		}
		if m.door.block(err); !told && ctx.Err() == nil {
			in.Log.Error(err, "Not joining")
		}
		select {
		case <-time.After(in.Config.LeaseDuration):
		case <-ctx.Done():
			return
		}
	}
}

// waitAtMost does not let code that ignores its context hold up a shutdown.
func waitAtMost(tasks *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
