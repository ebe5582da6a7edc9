package report

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/cmd/envshard/internal/dryrun"
	"envshard.dev/envshard/cmd/envshard/internal/mask"
)

func TestWhatRestartsPods(t *testing.T) {
	// In each, OLD becomes NEW.
	const template = "template: {spec: {containers: [{image: OLD}]}}"
	for manifest, want := range map[string]bool{
		"{kind: StatefulSet, spec: {" + template + "}}":                                       true,
		"{kind: Rollout, spec: {" + template + "}}":                                           true,
		"{kind: Pod, spec: {initContainers: [{image: OLD}]}}":                                 true,
		"{kind: DaemonSet, spec: {template: {metadata: {a: OLD}, spec: {containers: [{}]}}}}": true,
		"{kind: StatefulSet, spec: {updateStrategy: {type: OnDelete}, " + template + "}}":     false,
		"{kind: Deployment, spec: {paused: true, " + template + "}}":                          false,
		"{kind: ReplicaSet, spec: {" + template + "}}":                                        false,
		"{kind: CronJob, spec: {jobTemplate: {spec: {" + template + "}}}}":                    false,
		"{kind: Pod, metadata: {labels: {a: OLD}}, spec: {containers: [{image: a}]}}":         false,
	} {
		parse := func(text string) *unstructured.Unstructured {
			var object unstructured.Unstructured
			if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
				t.Fatal(err)
			}
			return &object
		}
		change := dryrun.Change{Before: parse(manifest), After: parse(strings.ReplaceAll(manifest, "OLD", "NEW"))}
		if d, differs := newDifference(change, nil, new(mask.Values).Mask()); !differs || d.RestartsPods != want {
			t.Errorf("%s: got %+v, want a restart: %t", manifest, d, want)
		}
	}
}
