package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/cmd/envshard/internal/ui"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/sandbox"
)

const (
	operator  = "courier"
	namespace = "default"

	// patience is how long a step may take before it counts as failed.
	patience = 90 * time.Second
)

// A stage is what the scenes share.
type stage struct {
	out     io.Writer
	cluster *sandbox.Cluster
	client  client.WithWatch
	keys    format.Keys
	// instances are the courier processes that have not been killed.
	instances []*instance
	// page is nil unless the demo is played in one.
	page    *ui.Server
	caption ui.Caption
}

func newStage(cluster *sandbox.Cluster, out io.Writer) (*stage, error) {
	scheme, kinds := runtime.NewScheme(), runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, v1alpha1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, err
	}
	admin, err := client.NewWithWatch(cluster.Config(), client.Options{Scheme: scheme})
	return &stage{out: out, cluster: cluster, client: admin, keys: format.DefaultKeys(operator)}, err
}

// say prints one finding, wrapped to fit a terminal.
func (s *stage) say(format string, args ...any) {
	const indent, width = "  ", 80
	text, line := fmt.Sprintf(format, args...), indent
	s.addFinding(text)
	for word := range strings.FieldsSeq(text) {
		if len(line)+1+len(word) > width && line != indent {
			fmt.Fprintln(s.out, line)
			line = indent
		}
		line += " " + word
	}
	fmt.Fprintln(s.out, line)
}

// await polls until check returns nil, or a process dies that was not killed.
func (s *stage) await(ctx context.Context, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		for _, i := range s.instances {
			if err := i.Died(); err != nil {
				return false, fmt.Errorf("%s: %w", i.name, err)
			}
		}
		last = check(ctx) // Not the poll's context, whose end would hide the finding.
		return last == nil, nil
	})
	if wait.Interrupted(err) && last != nil {
		return fmt.Errorf("after %s, %w", patience, last)
	}
	return err
}

// expect is the check on a figure.
func expect(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("%s: got %d, want %d", what, got, want)
	}
	return nil
}
