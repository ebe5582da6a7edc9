package courier

import (
	"fmt"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestTheCRDsRejectABadSpec(t *testing.T) {
	t.Parallel()
	namespace := cluster.Namespace(t)
	const (
		account = "serviceAccount: {name: a}"
		oauth2  = "oauth2: {credentialsSecret: a}"
		source  = "source: {apiVersion: v1, kind: Service, name: db}"
	)
	// In order: "kept" is created by its first step, and changed by the others.
	for _, step := range []struct{ kind, name, spec, want string }{
		{"Token", "new", "suspend: true", "exactly one"},
		{"Token", "new", account + ", " + oauth2, "exactly one"},
		{"Token", "new", account + ", secretName: Not_A_Name", "spec.secretName"},
		{"Token", "new", `serviceAccount: {name: ""}`, "spec.serviceAccount.name"},
		{"Token", "new", "serviceAccount: {name: other/a}", "spec.serviceAccount.name"},
		{"Token", "new", "serviceAccount: {name: a, expirationSeconds: 599}", "600"},
		{"Token", "new", `oauth2: {credentialsSecret: a, scopes: ["two words"]}`, "spec.oauth2.scopes"},
		{"Token", "kept", account, ""},
		{"Token", "kept", account + ", secretName: other", "cannot be changed"},
		{"Token", "kept", oauth2, "cannot be changed"},
		{"Token", "kept", account + ", secretName: kept", ""},
		{"Token", "named", `oauth2: {credentialsSecret: a, scopes: ["https://api.example/.default"]}, secretName: other`, ""},
		{"Token", "named", oauth2, "cannot be changed"},
		{"Export", "new", source + ", values: {}", "spec.values"},
		{"Export", "new", source + `, values: {"a b": x}`, "ConfigMap key"},
		{"Export", "new", source + `, values: {"..a": x}`, "ConfigMap key"},
		{"Export", "new", "source: {apiVersion: a/b/c, kind: Service, name: db}, values: {a: x}", "spec.source.apiVersion"},
		{"Export", "new", "source: {apiVersion: v1, kind: Service, name: ../db}, values: {a: x}", "spec.source.name"},
		{"Export", "kept", source + ", values: {DB_HOST: x}", ""},
		{"Export", "kept", source + ", values: {DB_HOST: x}, configMapName: other", "cannot be changed"},
	} {
		err := cluster.Apply(t.Context(), fmt.Appendf(nil,
			"apiVersion: courier.envshard.dev/v1alpha1\nkind: %s\nmetadata: {namespace: %s, name: %s}\nspec: {%s}", step.kind, namespace, step.name, step.spec))
		if step.want == "" {
			harness.Must(t, err)
		} else if !strings.Contains(fmt.Sprint(err), step.want) {
			t.Errorf("%s {%s}: got %v, want %q", step.kind, step.spec, err, step.want)
		}
	}
}
