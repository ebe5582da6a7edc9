package cli

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/test/internal/harness"
)

var webPod = corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}}

func (s *site) webDeployment() {
	s.t.Helper()
	app := map[string]string{"app": "web"}
	cluster.Create(s.t, &appsv1.Deployment{ObjectMeta: s.meta("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: app},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: webPod},
	}})
}

func TestDiffShowsAChangedDefault(t *testing.T) {
	s, _ := newProduction(t, "web", "ignored", "panic")
	s.webDeployment()
	// A shadow listens on no port, so production's may be taken.
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer taken.Close()

	same := s.diff(0, "token/web token/ignored", s.candidate("--environment=prod", "--listen", taken.Addr().String())...)
	expectEqual(t, "the output", same.Stdout, "Reconciled 1 of 2 objects: 0 to create, 0 to change, 0 to delete.\n")
	expectText(t, same.Stderr, "no controller of the build asked for token/ignored", "Not run in a shadow: manager.RunnableFunc, unsharded.")

	expectChanges(t, s.diff(1, "-l initial=w -o json", s.candidate("--replicas=3", "--fifo")...), "web: update Deployment/web -replicas: 1 +replicas: 3")

	expectText(t, s.diff(1, "Token web", s.candidate("--image=web:2")...).Stdout,
		"# token/web in "+s.name+", by the controller token",
		"would update deployment/web in "+s.name+", which RESTARTS PODS --- live/deployment.apps/"+s.name+"/web",
		"- - image: web:1 + - image: web:2", "0 to create, 1 to change, 0 to delete. 1 change would restart pods.")
}

func TestDiffSumsUpEveryKindOfWrite(t *testing.T) {
	s, _ := newProduction(t, "chain", "delete", "conflict", "root", "leaving", "bystander", "expired")
	s.configMaps(nil, "kept", "doomed", "remade", "busy", "leaving", "expired")
	s.configMaps(map[string]string{"batch": ""}, "batch-1", "batch-2")
	cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: s.meta("default")}, &corev1.Pod{ObjectMeta: s.meta("evicted"), Spec: webPod})
	sized := webPod.DeepCopy()
	sized.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	cluster.Create(t, &corev1.Pod{ObjectMeta: s.meta("debugged"), Spec: webPod}, &corev1.Pod{ObjectMeta: s.meta("resized"), Spec: *sized})
	s.webDeployment()
	s.follower("follower", "root")
	s.follower("follows-another", "bystander")
	s.kubectl("", "patch", "-n", s.name, "token/leaving", "--type=json", `-p=[{"op":"add","path":"/metadata/finalizers/-","value":"example.com/hold"}]`)
	s.delete("leaving")
	harness.Eventually(t, "production to finalize", func() error {
		return harness.Expect(len(s.get("leaving").Finalizers) == 1, "it has not")
	})

	result := s.diff(1, "-l initial!=b -o json", s.candidate()...)
	expectChanges(t, result,
		": create Lease/lock",
		": delete Token/bystander",
		"chain: create ConfigMap/made",
		"chain: create CustomResourceDefinition/gizmos."+s.name+".example.com",
		"chain: update ConfigMap/kept +b: patched +c: after patched +d: applied +labels: +e: labelled",
		"chain: update Deployment/web -replicas: 1 +replicas: 2",
		`chain: update Pod/debugged +labels: +before: "yes" +later: "yes" +ephemeralContainers: +- image: shell +imagePullPolicy: Always +name: shell +resources: {} `+
			"+terminationMessagePath: /dev/termination-log +terminationMessagePolicy: File",
		`chain: update Pod/resized (restart) -- image: web:1 +- image: web:3 -cpu: "1" +cpu: "2"`,
		`chain: update Token/chain +suspend: true -observedGeneration: -1 +expirationTimestamp: "2030-01-01T00:00:00Z" +observedGeneration: 7`,
		"conflict: create ConfigMap/of-the-first-try",
		"conflict: update ConfigMap/busy -a: old +a: new",
		"delete: delete ConfigMap/batch-1",
		"delete: delete ConfigMap/batch-2",
		"delete: delete ConfigMap/doomed",
		"delete: delete Pod/evicted (restart)",
		"delete: replace ConfigMap/remade -a: old +a: new",
		"expired: delete ConfigMap/expired",
		"expired: delete Token/expired",
		"follower: update ServiceAccount/follower +labels: +followed: \"yes\"",
		"leaving: delete ConfigMap/leaving",
	)
	expectText(t, result.Stdout, `+data:\n+ second: 1+1\n+kind: ConfigMap`)
	if noise := regexp.MustCompile(`managedFields|resourceVersion|creationTimestamp|\.envshard\.dev/(claim|holder|partition|finalizer)`).FindString(result.Stdout); noise != "" {
		t.Errorf("the diff has %s:\n%s", noise, result.Stdout)
	}
}

func TestDiffShowsRefusalsAndFailures(t *testing.T) {
	s, _ := newProduction(t, "refused", "panic")
	cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: s.meta("default")})
	expectText(t, s.diff(2, "tokens", s.candidate()...).Stdout,
		"REFUSED: create configmaps "+s.name+`/invalid: ConfigMap "invalid" is invalid: data[no spaces]`,
		"serviceaccounts/token has no dry run", "pods/exec has no dry run", "pods/proxy has no dry run",
		"FAILED: panic: on purpose", "Reconciled 2 of 2 objects", "4 writes refused. 1 reconcile failed.")
}

func TestDiffPrintsNoSecretAndNoEscape(t *testing.T) {
	s := newSite(t)
	token := s.token("secret")
	token.Annotations = map[string]string{"note": "\x1b[2J\u009b31m\u202e\r"}
	const key = "-----hush-----\n\"hush\"\n"
	cluster.Create(t, token, &corev1.Secret{ObjectMeta: s.meta("source"), StringData: map[string]string{"password": "hush-password", "key": key, "pin": "x-7q"}})
	s.kubectl("apiVersion: v1\nkind: Secret\nmetadata: {name: target}\nstringData: {changed: hush-old, same: hush-same, short: zq}",
		"apply", "-n", s.name, "-f", "-")
	s.start("prod")
	s.await("prod", "secret")

	for _, format := range []string{"", "-o json", "-o yaml"} {
		result := s.diff(2, "token/secret --show-logs "+format, s.candidate()...)
		output := result.Stdout + result.Stderr
		for _, forbidden := range []string{
			"hush", base64.StdEncoding.EncodeToString([]byte("hus")), "104 117 115 104", "x-7q", "short: zq", "enE=",
			"\x1b", "\u009b", "\u202e", "\r",
		} {
			if strings.Contains(output, forbidden) {
				t.Errorf("with %q the output has %q:\n%s", format, forbidden, output)
			}
		}
		if format == "" {
			expectText(t, output, "+ added: '***'", "- changed: '*** (before)'", "+ changed: '*** (after)'", " same: '***'",
				"last-applied-configuration: '*** (after)'", "url: postgres://app:***@db", `Invalid value: "***"`, "and the PIN ***", "map[key:*** password:*** pin:***]")
		}
	}
}

func TestDiffStopsWhatCannotBeAShadow(t *testing.T) {
	s, _ := newProduction(t, "ci", "ignored")
	plain := cluster.Build(t, "envshard.dev/envshard/test/cli/plain")
	kubeconfig := cluster.KubeconfigFor(t, s.user)
	inScript := func(script string, command ...string) []string {
		return append([]string{"sh", "-c", script}, command...)
	}
	for _, c := range []struct {
		name, line string
		command    []string
		want       string
	}{
		{"no opt-in", "token/ci", s.operator(), "has not opted in to running as a shadow"},
		{"not on envshard", "token/ci", []string{plain}, "is not built on envshard"},
		{"not on envshard, in a script", "token/ci", inScript(`"$0"; true`, plain), "is not built on envshard"},
		{"no operator", "token/ci", inScript("echo broken >&2; exit 7"), "| broken error: the command exited with 7"},
		{"reads before its manager", "token/ci", s.candidate("--list-first"), "tried to list tokens.courier.envshard.dev before"},
		{"another operator", "token/ci", s.candidate("--name=other"), `runs the operator "other"`},
		{"a kubeconfig of its own", "token/ci", s.candidate("--kubeconfig", kubeconfig), "past the proxy"},
		{"in a container", "token/ci", []string{"/nowhere/docker", "run", "candidate"}, "docker does not pass on the variables"},
		{"without its variables", "token/ci", []string{"env", "-i", "true"}, "env does not pass on the variables"},
		{"a command that hangs", "token/ci --timeout 1s", []string{"sleep", "600"}, "gave up waiting for the command to start an operator"},
		{"nothing reconciled", "token/ignored", s.candidate(), "reconciled none of the objects"},
		{"no command", "token/ci", nil, "give the build to try after --"},
		{"no such object", "token/nothing", s.candidate(), "not found"},
		{"no match", "-l no=match", s.candidate(), "no object matches"},
		{"an unknown flag", "token/ci --colour", s.candidate(), "unknown flag: --colour"},
	} {
		t.Run(c.name, func(t *testing.T) { expectText(t, s.in(t).diff(2, c.line, c.command...).Stderr, c.want) })
	}
}

func TestAShadowEndsWhenItsDiffIsKilled(t *testing.T) {
	s, _ := newProduction(t, "ci")
	dir := t.TempDir()
	farewell := filepath.Join(dir, "farewell")
	diff := s.command("diff token/ci --", s.candidate("--no-tokens", "--farewell", farewell)...)
	// The shell outlives diff, or the harness would end the shadow.
	shell := exec.Command("sh", append([]string{"-c", `"$0" "$@" & read line; kill -KILL $!; read line`}, diff.Args...)...)
	shell.Env = append(diff.Env, "TMPDIR="+dir)
	input, err := shell.StdinPipe()
	harness.Must(t, err)
	harness.Spawn(t, "diff", shell).AwaitLog("Waiting for the build to start a controller of Token.courier.envshard.dev")
	fmt.Fprintln(input)
	harness.Eventually(t, "the shadow to stop", func() error { _, err := os.Stat(farewell); return err })
}
