package cli

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// bind applies the output of "envshard rbac", and runs the commands in its comments.
func (s *site) bind(roles, user string) {
	s.t.Helper()
	s.kubectl(roles, "apply", "--validate=false", "-f", "-")
	for _, command := range regexp.MustCompile(`(?m)^# +kubectl (.*) --\w+ [A-Z:]+$`).FindAllStringSubmatch(roles, -1) {
		s.kubectl("", append(strings.Fields(command[1]), "--user", user)...)
	}
}

// grant binds roles, and those of the reconciler, which come on top.
func (s *site) grant(roles, user string) {
	s.t.Helper()
	s.bind(roles, user)
	harness.Must(s.t, cluster.Apply(s.t.Context(), fmt.Appendf(nil, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reconciler, namespace: %[1]s}
rules: [{apiGroups: [courier.envshard.dev], resources: [tokens/status], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[2]s, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reconciler}
subjects: [{kind: User, name: %[2]s}]
`, s.name, user)))
	harness.Eventually(s.t, "the last binding to count", func() error {
		if !s.may(user, authorizationv1.ResourceAttributes{Namespace: s.name, Verb: "patch", Group: "courier.envshard.dev", Resource: "tokens", Subresource: "status"}) {
			return fmt.Errorf("%s may not patch a status", user)
		}
		return nil
	})
}

func (s *site) may(user string, do authorizationv1.ResourceAttributes) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &do}}
	cluster.Create(s.t, review)
	return review.Status.Allowed
}

func TestTheRolesAreEnoughForEverything(t *testing.T) {
	s := newSite(t)
	s.refuse("rbac", "found no Lease", "--kind")
	s.grant(s.run("rbac production --kind token"+s.named()).Stdout, s.name+"-operator")
	s.account = cluster.As(t, s.name+"-operator")
	s.create("ci", "deleted", "lost")
	prod := s.start("prod")
	s.await("prod", "ci", "deleted", "lost")
	s.delete("deleted")
	s.awaitGone("deleted")

	roles := s.run("rbac Developer" + s.named()).Stdout
	expectText(t, roles, "comes on top", "changing any field of the operator's objects in the namespace "+s.name, "enough to stop production")
	s.grant(roles, s.name)
	s.user = cluster.As(t, s.name)
	if s.may(s.name, authorizationv1.ResourceAttributes{Namespace: "default", Verb: "patch", Group: "courier.envshard.dev", Resource: "tokens"}) {
		t.Error("the developer may patch Tokens in another namespace")
	}

	s.refuse("status", "forbidden", "--lease-namespace")
	quietly := func(line string) {
		t.Helper()
		if result := s.run(line + s.named()); strings.Contains(result.Stderr, "forbidden") {
			t.Errorf("%s: %s", line, result.Stderr)
		}
	}
	quietly("status -A")
	quietly("explain token/ci")
	quietly("route token/lost nowhere --force")
	cluster.ExpectWrites(t, sandbox.Filter{User: s.name + "-operator", Resource: "events", Verb: "create", Succeeded: true}, 1)
	borrow := s.borrow("token/ci -e laptop"+s.named(), s.operator()...)
	s.await("laptop", "ci")
	pressCtrlC(t, borrow)
	expectEqual(t, "the exit code", borrow.ExitCode(), 0)
	s.await("prod", "ci")
	prod.Terminate()
	succeed(t, s.bare("release --all --yes"+s.named()))
	expectEqual(t, "Leases", s.leases(), 0)

	if logs := prod.Logs() + borrow.Logs(); strings.Contains(logs, "forbidden") {
		t.Errorf("something was forbidden:\n%s", logs)
	}
	cluster.ExpectWrites(t, sandbox.Filter{Where: func(r sandbox.Request) bool {
		return strings.HasPrefix(r.User, s.name) && r.Code == http.StatusForbidden
	}}, 0)
}
