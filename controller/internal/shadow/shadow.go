// Package shadow is the library's side of "envshard diff". A shadow reconciles
// the chosen objects until nothing changes, whoever owns them. It needs none of the
// ownership machinery, because the command's proxy makes every write a dry run.
package shadow

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/internal/shadowapi"
)

// Active reports whether this process was started as a shadow.
func Active() bool { return os.Getenv(shadowapi.Variable) != "" }

// A Shadow is what the controllers of one process share.
type Shadow struct {
	proxy  string
	http   *http.Client
	chosen sets.Set[shadowapi.Object]
	// maxReconciles is the command's limit for each job.
	maxReconciles int
	dryRuns       dryRuns
	hideMarks     func(metav1.Object)
	// reader is set by [Shadow.WrapCache], before there is a controller.
	reader *reader
	// lifeline is the rest of the reply to the hello. It ends when the command does.
	lifeline io.ReadCloser
	lastID   atomic.Int64
	// changed wakes Run after a picker was added or has finished.
	changed chan struct{}

	mu      sync.Mutex
	pickers []*Picker
	jobs    []*job
	// unreported is why the command has not heard of a reconcile, which would make its result incomplete.
	unreported error
}

// Connect introduces the build to the command, and learns which objects are chosen.
// hideMarks takes the library's labels and annotations off the result of a dry run.
//
// The command recognises a build that can be a shadow by this function's name.
func Connect(config *rest.Config, hello shadowapi.Hello, hideMarks func(metav1.Object)) (_ *Shadow, err error) {
	s := &Shadow{proxy: os.Getenv(shadowapi.Variable), hideMarks: hideMarks, changed: make(chan struct{}, 1)}
	if config.Host != s.proxy {
		return nil, fmt.Errorf(`"envshard diff" runs this process as a shadow (%s), but it would reach %s past the command's proxy, and its writes would be real: `+
			`leave out --kubeconfig and whatever else overrides KUBECONFIG`, shadowapi.Variable, config.Host)
	}
	config = rest.CopyConfig(config)
	config.Timeout = 0 // It would cut the lifeline.
	if s.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, fmt.Errorf("cannot build a client for the shadow: %w", err)
	}
	if s.lifeline, err = post(context.Background(), s, shadowapi.HelloPath, hello); err != nil {
		return nil, err
	}
	var plan shadowapi.Plan
	if err := json.NewDecoder(s.lifeline).Decode(&plan); err != nil {
		s.Close()
		return nil, fmt.Errorf(`cannot read which objects "envshard diff" has chosen: %w`, err)
	}
	if plan.MaxReconciles == 0 {
		s.Close()
		return nil, errors.New(`this "envshard diff" is of an older release than the build's library, and would show only the first reconcile: upgrade the command`)
	}
	s.chosen, s.maxReconciles = sets.New(plan.Objects...), plan.MaxReconciles
	return s, nil
}

// Close hangs up on the command.
func (s *Shadow) Close() { _ = s.lifeline.Close() }

func post[T shadowapi.Hello | shadowapi.Report](ctx context.Context, s *Shadow, path string, message T) (io.ReadCloser, error) {
	body, _ := json.Marshal(message) // These types always marshal.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.proxy+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := s.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf(`cannot reach "envshard diff", which %s says has started this process: %w`, shadowapi.Variable, err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		reason, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf(`"envshard diff" refuses this process: %s`, strings.TrimSpace(string(reason)))
	}
	return response.Body, nil
}

// report tells the command something, and hears of the latest dry runs.
func (s *Shadow) report(ctx context.Context, report shadowapi.Report) error {
	writes, known := s.dryRuns.sent.Load(), s.dryRuns.known()
	report.Known = &known
	reply, err := post(ctx, s, shadowapi.ReportPath, report)
	if err != nil {
		return err
	}
	defer reply.Close()
	var news []shadowapi.Written
	if err := json.NewDecoder(reply).Decode(&news); err != nil {
		return fmt.Errorf(`cannot read what "envshard diff" says of the dry runs: %w`, err)
	}
	return s.dryRuns.add(known, news, writes, s.hideMarks)
}

// Run returns when the command has ended, or has been told that every controller
// of the chosen objects has finished. notRun is asked at that moment.
func (s *Shadow) Run(ctx context.Context, notRun func() []string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, s.lifeline)
	}()
	kinds := sets.Set[schema.GroupKind]{}
	for object := range s.chosen {
		kinds.Insert(schema.GroupKind{Group: object.Group, Kind: object.Kind})
	}
	for {
		busy, awaited, err := s.progress(kinds)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case busy:
		case awaited == "":
			if s.reconcileAgain() {
				continue
			}
			return s.finish(ctx, notRun())
		default:
			// An operator may build a controller after its manager has started.
			if err := s.report(ctx, shadowapi.Report{AwaitedKind: awaited}); err != nil {
				return err
			}
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
		}
	}
}

// progress says whether a controller may still ask for a chosen object, and
// names a chosen kind that has no controller.
func (s *Shadow) progress(kinds sets.Set[schema.GroupKind]) (busy bool, awaited string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pickers {
		parent, _ := p.follows()
		busy = busy || (!p.finished && (kinds.Has(p.kind) || parent != nil))
	}
	for kind := range kinds {
		if !slices.ContainsFunc(s.pickers, func(p *Picker) bool { return p.kind == kind }) {
			awaited = max(awaited, kind.String())
		}
	}
	return busy, awaited, s.unreported
}

// update makes a change under the lock, and wakes Run.
func (s *Shadow) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	concurrent.Signal(s.changed)
}
