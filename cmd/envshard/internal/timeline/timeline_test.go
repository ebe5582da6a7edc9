package timeline

import (
	"testing"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
)

func TestWhyAnObjectHasNoOwnerQuotesNoSecret(t *testing.T) {
	line, secret := New(), cluster.Version{Content: map[string]any{"stringData": map[string]any{"password": "s3cr3t-value"}}}
	secret.Kind.Kind = "Secret"
	line.Hide(secret)
	line.Place(time.Now(), report.Explanation{Problems: []report.Problem{{Message: "the webhook refuses s3cr3t-value"}}}, nil)
	if entries := line.Take(); len(entries) != 2 || entries[1].Message != "the webhook refuses ***" {
		t.Errorf("got %+v", entries)
	}
}

func TestAnEntryAboutAClusterScopedObjectNeedsTheSecretsOfAllNamespaces(t *testing.T) {
	line := New()
	line.Place(time.Now(), report.Explanation{Object: report.Reference{Kind: "ClusterIssuer", Name: "ca"}}, nil)
	if got := line.Namespaces(); len(got) != 1 || got[0] != "" {
		t.Errorf("got %q", got)
	}
}
