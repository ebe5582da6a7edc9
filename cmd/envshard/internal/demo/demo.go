// Package demo runs courier as three production replicas and a laptop on a
// private API server, and tells what happens. It takes no process at its word:
// each figure comes from the API server or its audit log, and is checked.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Run tells the story, and fails at the first figure that is wrong.
func Run(ctx context.Context, out io.Writer) error {
	err := run(ctx, out)
	if ctx.Err() != nil {
		return errors.New("the demo was interrupted")
	}
	return err
}

func run(ctx context.Context, out io.Writer) error {
	courier, err := findCourier()
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Starting a private etcd and kube-apiserver. Your own cluster is not touched.")
	cluster, err := startCluster(ctx, out)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	s, err := newStage(cluster, out)
	if err != nil {
		return err
	}
	defer s.killAll()
	if err := s.startInstances(ctx, courier); err != nil {
		return err
	}

	for i, scene := range []struct {
		title string
		play  func(context.Context) error
	}{
		{fmt.Sprintf("Three prod replicas and a laptop run courier. Create %d Tokens.", tokenCount), s.share},
		{fmt.Sprintf("Route %d Tokens to the laptop: %s=%s", movedCount, s.keys.Route, laptopRoute), s.move},
		{fmt.Sprintf("Change nothing for %s.", idlePeriod), s.idle},
		{"kill -9 a prod replica, and delete every Secret.", s.killReplica},
		{"kill -9 the laptop.", s.killLaptop},
		{"A rival keeps overwriting one Token's Secret.", s.war},
		{"Try a flag: envshard diff tokens,exports -- courier " + newFlag, func(ctx context.Context) error { return s.diff(ctx, courier) }},
		{"Try a new build: envshard canary " + next + " --percent " + canaryPercent + ", and then --abort", func(ctx context.Context) error { return s.canary(ctx, courier) }},
		{"Delete every Token.", s.deleteAll},
	} {
		fmt.Fprintf(out, "\n%d. %s\n", i+1, scene.title)
		if err := scene.play(ctx); err != nil {
			return fmt.Errorf("step %d of the demo failed: %w", i+1, err)
		}
	}
	fmt.Fprintln(out, "\nEach figure came from the API server or its audit log, and each check held.")
	return nil
}
