// Package demo runs courier as three production replicas and a laptop on a
// private API server, and tells what happens. It takes no process at its word:
// each figure comes from the API server or its audit log, and is checked.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/ui"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// Run tells the story, and fails at the first figure that is wrong. With a page it
// goes at a pace that a person can follow, and then keeps the page up until ctx ends.
func Run(ctx context.Context, out io.Writer, page OpenPage) error {
	err := run(ctx, out, page)
	if err != nil && ctx.Err() != nil {
		return errors.New("the demo was interrupted")
	}
	return err
}

func run(ctx context.Context, out io.Writer, page OpenPage) error {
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
	if page != nil {
		if err := s.servePage(ctx, page); err != nil {
			return err
		}
	}
	if err := s.startInstances(ctx, courier); err != nil {
		return err
	}

	fought := &report.Reference{Group: v1alpha1.GroupVersion.Group, Kind: "Token", Namespace: namespace, Name: named(0).Name}
	scenes := []struct {
		ui.Caption
		play func(context.Context) error
	}{
		{ui.Caption{Title: fmt.Sprintf("Three prod replicas and a laptop run courier. Create %d Tokens.", tokenCount)}, s.share},
		{ui.Caption{Title: fmt.Sprintf("Route %d Tokens to the laptop: %s=%s", movedCount, s.keys.Route, laptopRoute)}, s.move},
		{ui.Caption{Title: fmt.Sprintf("Change nothing for %s.", idlePeriod)}, s.idle},
		{ui.Caption{Title: "kill -9 a prod replica, and delete every Secret."}, s.killReplica},
		{ui.Caption{Title: "kill -9 the laptop."}, s.killLaptop},
		{ui.Caption{Title: "A rival keeps overwriting one Token's Secret.", Object: fought}, s.war},
		{ui.Caption{Title: "Try a flag: envshard diff tokens,exports -- courier " + newFlag}, func(ctx context.Context) error { return s.diff(ctx, courier) }},
		{
			ui.Caption{Title: "Try a new build: envshard canary " + next + " --percent " + canaryPercent + ", and then --abort", Rollout: true},
			func(ctx context.Context) error { return s.canary(ctx, courier) },
		},
		{ui.Caption{Title: "Delete every Token."}, s.deleteAll},
	}
	for i, scene := range scenes {
		s.pause(ctx, findingsPause)
		fmt.Fprintf(out, "\n%d. %s\n", i+1, scene.Title)
		scene.Step, scene.Steps = i+1, len(scenes)
		s.announce(scene.Caption)
		s.pause(ctx, titlePause)
		if err := scene.play(ctx); err != nil {
			return fmt.Errorf("step %d of the demo failed: %w", i+1, err)
		}
	}
	const end = "Each figure came from the API server or its audit log, and each check held."
	fmt.Fprintln(out, "\n"+end)
	if page != nil {
		s.pause(ctx, findingsPause)
		s.announce(ui.Caption{Title: "That was all. Ctrl-C in the terminal ends it.", Findings: []string{end}})
		fmt.Fprintln(out, "Ctrl-C ends it.")
		<-ctx.Done()
	}
	return nil
}
