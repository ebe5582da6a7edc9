package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
)

const (
	// cliUser runs envshard's commands.
	cliUser = "reviewer"
	// newFlag is a mistake: the Export reads a ConfigMap.
	newFlag = "--export-kinds=Service"
)

func (s *stage) diff(ctx context.Context, courier string) error {
	if err := s.createExport(ctx); err != nil {
		return err
	}
	d, err := s.runDiff(ctx, courier)
	if err != nil {
		return err
	}
	if err := cmp.Or(expect("objects reconciled", d.Summary.Reconciled, tokenCount+1), expect("objects that would change", d.Summary.Changed, 1)); err != nil {
		return err
	}
	writes, err := s.cluster.Audit(sandbox.Filter{User: cliUser, Where: func(r sandbox.Request) bool { return !strings.Contains(r.URI, "dryRun=All") }})
	if err := cmp.Or(err, expect("writes that were no dry run", len(writes), 0)); err != nil {
		return err
	}
	change := d.Reconciles[0].Changes[0]
	s.say("It reconciled %d objects, with %d real writes. Only %s would change:", d.Summary.Reconciled, len(writes), change.Object)
	var reasons []string
	for line := range strings.Lines(change.Diff) {
		if strings.Contains(line, " reason: ") {
			reasons = append(reasons, line)
		}
	}
	slices.Sort(reasons)
	for _, line := range slices.Backward(slices.Compact(reasons)) {
		fmt.Fprint(s.out, "   ", line)
	}
	return nil
}

func (s *stage) createExport(ctx context.Context) error {
	source := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "settings", Labels: map[string]string{v1alpha1.AllowLabel: "true"}},
		Data:       map[string]string{"host": "db-1"},
	}
	export := &v1alpha1.Export{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "db"}, Spec: v1alpha1.ExportSpec{
		Source: v1alpha1.ExportSource{APIVersion: "v1", Kind: "ConfigMap", Name: source.Name},
		Values: map[string]string{"host": "{.data.host}"},
	}}
	if err := cmp.Or(s.client.Create(ctx, source), s.client.Create(ctx, export)); err != nil {
		return err
	}
	return s.await(ctx, func(ctx context.Context) error {
		err := s.client.Get(ctx, client.ObjectKeyFromObject(export), export)
		if err == nil && !meta.IsStatusConditionTrue(export.Status.Conditions, "Ready") {
			err = errors.New("the Export is not Ready")
		}
		return cmp.Or(err, s.delivered(ctx))
	})
}

// runDiff runs this program's own diff command, which must find a difference.
func (s *stage) runDiff(ctx context.Context, courier string) (d report.Diff, _ error) {
	output, err := s.envshard(ctx, 1, "diff", "tokens,exports", "--output=json", "--", courier, newFlag)
	if err != nil {
		return d, err
	}
	return d, json.Unmarshal(output, &d)
}
