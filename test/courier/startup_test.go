package courier

import (
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/test/internal/harness"
)

func expectOneLine(t *testing.T, on *harness.Cluster, config *rest.Config, args string, want ...string) {
	t.Helper()
	cmd := on.Command(t, config, cluster.Build(t, harness.Courier), strings.Fields("--health-probe-bind-address=0 "+args)...)
	result := harness.Run(t, cmd)
	if result.Code == 0 || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 {
		t.Errorf("%s: exit code %d, want a failure with one line on stderr:\n%s%s", args, result.Code, result.Stdout, result.Stderr)
	}
	for _, text := range want {
		if !strings.Contains(result.Stderr, text) {
			t.Errorf("%s: %q does not say %q", args, result.Stderr, text)
		}
	}
}

func TestABadStartGivesOneLineWithTheCauseAndTheFix(t *testing.T) {
	t.Parallel()
	user := cluster.As(t, "starter", "couriers")
	for args, want := range map[string][]string{
		"--wokers=2":                                   {"wokers", "--help"},
		"--workers=0":                                  {"--workers", "at least 1"},
		"--lease-duration=10":                          {"lease-duration"},
		"--metrics-secure false":                       {`"false"`, "--flag=false"},
		"--environment=x --export-kinds=secret":        {"never", "Remove it"},
		"--environment=x --export-kinds=apps/v1":       {"apps/v1", "Kind.group"},
		"--environment=x --export-kinds=Deployment":    {`"deployment"`, "Deployment.apps"},
		"--environment=x --export-kinds=jobs.v1.batch": {`"jobs.v1.batch"`, "no such kind"},
		"--environment=x --allow-issuer=login":         {"--allow-issuer", "https://"},
		"--environment=x --kubeconfig=absent":          {"absent", "--kubeconfig"},
		"--environment=x --lease-namespace=absent":     {`"absent" does not exist`, "kubectl create namespace absent"},
		"--environment=a,b":                            {"a,b"},
		"":                                             {"--environment"},
	} {
		expectOneLine(t, &cluster, user, args, want...)
	}
	expectOneLine(t, &cluster, cluster.As(t, "nobody"), "--environment=x", "forbidden", "leases in courier-system", "create serviceaccounts/token", "Grant")

	unreachable := rest.CopyConfig(user)
	address := harness.FreeAddress(t)
	unreachable.Host = "https://" + address
	expectOneLine(t, &cluster, unreachable, "--environment=x", address, "KUBECONFIG")
}

func TestOnlyTheDefaultEnvironmentMustWriteEverywhere(t *testing.T) {
	t.Parallel()
	name := cluster.Namespace(t)
	harness.Must(t, cluster.Apply(t.Context(), []byte(strings.ReplaceAll(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAME}
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAME}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: NAME}]
`, "NAME", name))))
	reader := cluster.As(t, name)
	harness.Eventually(t, "the role to apply", func() error {
		return kubernetes.NewForConfigOrDie(reader).RESTClient().Get().AbsPath("/api/v1/namespaces").Do(t.Context()).Error()
	})
	expectOneLine(t, &cluster, reader, "--environment=prod", "forbidden", "patch tokens")
	laptop := harness.Spawn(t, name, cluster.Command(t, reader, cluster.Build(t, harness.Courier), "--health-probe-bind-address=0", "--environment="+name))
	laptop.AwaitLog("only in the namespaces where this user may write")
	laptop.AwaitLog("Partitions assigned")
	laptop.Terminate()
}

func TestAKubeconfigMayUseTheOIDCProvider(t *testing.T) {
	t.Parallel()
	s := newSpace(t, newEnvironment())
	s.account("person")
	// The provider sends any JWT that has not expired, without asking its issuer.
	config, err := cluster.ServiceAccount(t.Context(), s.name, "person")
	s.must(err)
	path := cluster.KubeconfigFor(t, config)
	kubeconfig, err := clientcmd.LoadFromFile(path)
	s.must(err)
	for name := range kubeconfig.AuthInfos {
		kubeconfig.AuthInfos[name] = &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{
			Name: "oidc", Config: map[string]string{"idp-issuer-url": config.Host, "client-id": "kubectl", "id-token": config.BearerToken},
		}}
	}
	s.must(clientcmd.WriteToFile(*kubeconfig, path))
	// Only a user whom the API server has recognised is told what they lack.
	expectOneLine(t, &cluster, config, "--environment=x --kubeconfig="+path, "forbidden", "create serviceaccounts/token")
}

func TestAMissingCRDIsNamedAndWaitedFor(t *testing.T) {
	t.Parallel()
	bare := harness.Start(t, harness.Options{})
	courier := harness.Spawn(t, "courier", bare.Command(t, bare.Config(), cluster.Build(t, harness.Courier),
		"--health-probe-bind-address=0", "--environment=x", "--lease-namespace=default"))
	courier.AwaitLog("tokens.courier.envshard.dev is not installed")
	harness.Must(t, bare.InstallCRDs(t.Context(), deploy.CRDs()))
	courier.AwaitLog("Holding the Lease")
}

func TestTheManualHasEveryFlag(t *testing.T) {
	t.Parallel()
	help := harness.Output(t, cluster.Command(t, cluster.Config(), cluster.Build(t, harness.Courier), "--help"))
	pages := harness.ReadFile(t, harness.Root(t, "docs/courier.md")) + harness.ReadFile(t, harness.Root(t, "docs/options.md"))
	flags := regexp.MustCompile(`(?m)^  -+([a-z-]+)`).FindAllStringSubmatch(help, -1)
	for _, flag := range flags {
		if !strings.HasPrefix(flag[1], "zap-") && !strings.Contains(pages, "`--"+flag[1]) {
			t.Errorf("neither docs/courier.md nor docs/options.md has --%s", flag[1])
		}
	}
	harness.Must(t, is(len(flags) > 20, true))
}
