package shadow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/dryrun"
	"envshard.dev/envshard/cmd/envshard/internal/mask"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/launch"
	"envshard.dev/envshard/internal/shadowapi"
)

// logTail is how many lines of a command that went wrong are shown.
const logTail = 20

// run runs the command behind a proxy, until it has reconciled the target's objects.
func (b *Build) run(ctx context.Context, t target.Target, namespace string) (record dryrun.Record, secrets mask.Mask, _ error) {
	term := t.Connection.Reporter()
	proxy, err := startProxy(t, b.MaxReconciles)
	if err != nil {
		return record, secrets, err
	}
	defer proxy.Close()
	dir, err := os.MkdirTemp("", "envshard-")
	if err != nil {
		return record, secrets, err
	}
	defer os.RemoveAll(dir)
	home := filepath.Join(dir, "home")
	kubeconfig, err := makeHome(home, proxy.Kubeconfig(b.Context, namespace))
	if err != nil {
		return record, secrets, fmt.Errorf("cannot write a kubeconfig for the command: %w", err)
	}
	v := append(shadowVariables(t.Operator, proxy.URL, kubeconfig), t.CacheVariable(b.AlsoRead))
	// Only the build gets the other home. A compiler would miss its cache there.
	guard, err := child.NewGuard(&b.programs, slices.Concat(v, []string{"HOME=" + home}))
	if err != nil {
		return record, secrets, err
	}
	defer guard.Close()
	// An operator's log may quote a Secret or a terminal escape, so it does not go straight to the screen.
	logs, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return record, secrets, err
	}
	defer logs.Close()

	cmd := exec.Command(b.Command[0], b.Command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = slices.Concat(os.Environ(), v, []string{guard.Path()}), logs, logs
	run, err := child.Start(cmd)
	if err != nil {
		return record, secrets, err
	}
	term.Notef("Trying the command on %s at %s. Its writes there are dry runs.", terminal.Count(len(t.Objects), "object"), t.Connection.Server())
	showTail, err := b.await(ctx, term, run, guard, proxy.Session)
	term.EndProgress()
	stopping, stop := terminal.Interruptible(context.WithoutCancel(ctx))
	defer stop()
	run.Stop(stopping, 0)

	secrets = proxy.Secrets.Mask()
	if b.ShowLogs || showTail {
		printLogs(term, logs.Name(), secrets, b.ShowLogs)
	}
	return proxy.Record(), secrets, err
}

func startProxy(t target.Target, maxReconciles int) (*dryrun.Proxy, error) {
	session := &dryrun.Session{Operator: t.Operator.Name, MaxReconciles: maxReconciles}
	for _, object := range t.Objects {
		session.Objects = append(session.Objects, shadowapi.Object(report.ReferenceTo(object)))
	}
	for _, kind := range t.Operator.Kinds {
		session.Groups = append(session.Groups, kind.Group)
	}
	server, transport, err := t.Connection.Transport()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return dryrun.Start(server, transport, session)
}

// makeHome makes a home directory that links to all that the user's has, but whose
// kubeconfig is the given one. Some programs read that whatever KUBECONFIG says.
func makeHome(home string, config clientcmdapi.Config) (kubeconfig string, _ error) {
	kubeconfig = filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)
	errs := []error{clientcmd.WriteToFile(config, kubeconfig)}
	own, _ := os.UserHomeDir()
	entries, _ := os.ReadDir(own) // A user may have no home.
	for _, entry := range entries {
		if name := entry.Name(); name != clientcmd.RecommendedHomeDir {
			errs = append(errs, os.Symlink(filepath.Join(own, name), filepath.Join(home, name)))
		}
	}
	return kubeconfig, errors.Join(errs...)
}

func shadowVariables(operator cluster.Operator, proxy, kubeconfig string) []string {
	return []string{
		shadowapi.Variable + "=" + proxy, clientcmd.RecommendedConfigPathEnvVar + "=" + kubeconfig,
		child.EnvironmentVariable + "=" + shadowapi.Environment, launch.LentToVariable + "=",
		child.LeaseNamespaceVariable + "=" + operator.LeaseNamespace, child.DefaultEnvironmentVariable + "=" + operator.DefaultEnvironment,
		// In a pod, these would lead a client past the proxy.
		"KUBERNETES_SERVICE_HOST=", "KUBERNETES_SERVICE_PORT=",
	}
}

// await returns nil once the shadow has finished. showTail says that its log may explain the error.
func (b *Build) await(ctx context.Context, term cluster.Reporter, run *child.Child, guard *child.Guard, session *dryrun.Session) (showTail bool, _ error) {
	supervising, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run.Supervise(supervising, guard) }()

	var last dryrun.Progress
	changed := time.Now()
	err := cluster.Poll(ctx, func() (bool, error) {
		// This is asked first: a shadow reports that it has finished, and then exits.
		hasEnded := len(ended) > 0
		p := session.Progress()
		if p != last {
			last, changed = p, time.Now()
		}
		switch {
		case p.Err != nil || p.Finished:
			return true, p.Err
		case hasEnded:
			if err := <-ended; err != nil {
				return false, err
			}
			showTail = true
			return false, errEndedEarly(run.ExitCode(), p)
		case time.Since(changed) > b.Timeout:
			showTail = true
			return false, fmt.Errorf("gave up waiting for %s after %s (--timeout waits longer)", awaited(p), terminal.Duration(b.Timeout))
		case p.Reconciles > 0 && p.AwaitedKind == "":
			term.Progressf("Reconciles so far: %d", p.Reconciles)
		case time.Since(changed) > 2*time.Second:
			term.Progressf("Waiting for %s.", awaited(p))
		}
		return false, nil
	})
	return showTail, err
}

func awaited(p dryrun.Progress) string {
	switch {
	case !p.Greeted:
		return "the command to start an operator that is built on envshard"
	case p.AwaitedKind != "":
		return "the build to start a controller of " + p.AwaitedKind
	default:
		return "a reconcile to end"
	}
}

func errEndedEarly(code int, p dryrun.Progress) error {
	if !p.Greeted {
		return fmt.Errorf("the command exited with %d, and had not started an operator that is built on envshard and may be a shadow", code)
	}
	return fmt.Errorf("the command exited with %d before it had reconciled the objects", code)
}

func printLogs(term cluster.Reporter, file string, secrets mask.Mask, whole bool) {
	content, err := os.ReadFile(file)
	if err != nil {
		term.Warnf("cannot read the command's output: %v", err)
	}
	// It is masked in one piece, since a value may have several lines.
	lines := slices.Collect(strings.Lines(secrets.Text(string(content))))
	if !whole && len(lines) > logTail {
		lines = lines[len(lines)-logTail:]
		term.Notef("The command's output ends as follows. --show-logs prints all of it.")
	}
	for _, line := range lines {
		term.Notef("| %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "  "))
	}
}
