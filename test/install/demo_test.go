package install_test

import (
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestPrograms(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	envshard := harness.BuildInto(t, bin, harness.Envshard)

	t.Run("the demo says where it looked for courier", func(t *testing.T) {
		cmd := exec.Command(envshard, "demo")
		cmd.Env = []string{"PATH=" + bin}
		if result := harness.Run(t, cmd); result.Code == 0 || !strings.Contains(result.Stderr, "neither beside envshard nor on PATH") {
			t.Errorf("got %+v", result)
		}
	})

	courier := harness.BuildInto(t, bin, harness.Courier)

	t.Run("without micromamba the demo says what to install", func(t *testing.T) {
		cmd := exec.Command(envshard, "demo")
		cmd.Env = []string{"PATH=" + bin, "HOME=" + t.TempDir()}
		if result := harness.Run(t, cmd); result.Code == 0 || !strings.Contains(result.Stderr, "Install micromamba") {
			t.Errorf("got %+v", result)
		}
	})

	t.Run("the demo runs to its end", func(t *testing.T) {
		t.Parallel()
		expectDemo(t, envshard)
	})

	// By itself: beside two more control planes, the demo could take longer to start than a test waits.
	t.Run("Ctrl-C fails the demo and leaves nothing", func(t *testing.T) {
		m := newMachine(t)
		demo := harness.Spawn(t, "the demo", m.command(envshard, "demo"))
		demo.AwaitLog("1. Three prod replicas")
		demo.Send(syscall.SIGINT)
		if code := demo.ExitCode(); code <= 0 {
			t.Errorf("got the exit code %d, want a failure", code)
		}
		m.expectClean()
	})

	t.Run("courier runs on the sandbox, and kill -9 of that leaves nothing", func(t *testing.T) {
		t.Parallel()
		m := newMachine(t)
		sandbox := harness.Spawn(t, "the sandbox", m.command(envshard, "sandbox"))
		sandbox.AwaitLog("Ctrl-C")
		kubeconfig := strings.Trim(regexp.MustCompile(`export KUBECONFIG=(.*)`).FindStringSubmatch(sandbox.Logs())[1], "'")
		operator := harness.Spawn(t, "courier", exec.Command(courier, "--kubeconfig", kubeconfig, "--environment=laptop", "--health-probe-bind-address=0"))
		harness.Output(t, exec.Command(harness.Tool(t, "kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", t.TempDir(),
			"wait", "--for=create", "--timeout=100s", "--namespace=courier-system", "lease/courier.laptop"))
		operator.Terminate()
		sandbox.Kill()
		m.expectClean()
	})
}
