package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/loan"
)

// variables are entries of a process's environment.
type variables []string

func (v variables) String() string { return strings.Join(v, " ") }

// operatorVariables put an operator in the loan's environment, beside the others.
func operatorVariables(terms loan.Terms) variables {
	v := variables{
		environmentVariable + "=" + terms.Environment, lentToVariable + "=" + terms.Environment,
		leaseNamespaceVariable + "=" + terms.Operator.LeaseNamespace,
	}
	if name := terms.Operator.DefaultEnvironment; name != "" {
		v = append(v, defaultEnvironmentVariable+"="+name)
	}
	return v
}

// checkCommandLine refuses a command whose words would override
// [operatorVariables]. The operator checks its own settings too, which catches
// a flag in a script. But by then the loan has begun, and an operator built on
// an older library has no such check.
func checkCommandLine(command []string, terms loan.Terms) error {
	for i, word := range command {
		name, value, joined := strings.Cut(word, "=")
		if !joined && i+1 < len(command) {
			value, word = command[i+1], word+" "+command[i+1]
		}
		value = strings.ToLower(strings.TrimSpace(value))
		var wrong bool
		switch name {
		case "--environment", "-environment", environmentVariable:
			// An operator may have a flag of this name for a purpose of its own.
			wrong = value != terms.Environment && (value == terms.Operator.DefaultEnvironment || slices.Contains(terms.Operator.Environments, value))
		case "--default-environment", "-default-environment", defaultEnvironmentVariable:
			wrong = value == terms.Environment
		}
		if wrong {
			return fmt.Errorf("with %q the command could join production or get other objects that were not lent to %q. Leave it out: borrow sets the environment",
				word, terms.Environment)
		}
	}
	return nil
}

// runCommand runs the command on our terminal, and with --rerun again on each
// Enter. It returns the last run, which goes on if ctx has ended, and why there
// is no further one.
func (a *app) runCommand(ctx context.Context, o *borrowOptions, v variables, namespaces string) (*child.Child, error) {
	// A script may set the other variables. If that is to join another environment, the operator refuses.
	guard, err := child.NewGuard(&child.Programs{}, variables{lentToVariable + "=" + o.environment, namespaces})
	if err != nil {
		return nil, err
	}
	defer guard.Close()
	for {
		cmd := exec.Command(o.command[0], o.command[1:]...)
		cmd.Env = slices.Concat(os.Environ(), v, variables{guard.Path()})
		cmd.Stdin, cmd.Stdout, cmd.Stderr = a.streams.In, a.streams.Out, a.streams.ErrOut
		run, err := child.Start(cmd)
		if err != nil {
			return nil, err
		}
		if err := run.Supervise(ctx, guard); err != nil {
			return run, err
		}
		if !o.rerun || ctx.Err() != nil {
			return run, errCommandEnded
		}
		if !a.term.AwaitEnter(ctx, fmt.Sprintf("The command exited with %d. The loan holds. Press Enter to run it again, or Ctrl-C to end the loan.", run.ExitCode())) {
			return run, errCommandEnded
		}
	}
}

// pinKubeconfig passes on the kubeconfig and context of the loan. Otherwise the
// operator would start in whichever context is current by then, which may be
// another cluster. cleanUp must be called, also after an error.
func (a *app) pinKubeconfig() (_ variables, cleanUp func(), err error) {
	var dir string
	cleanUp = func() { _ = os.RemoveAll(dir) } // It does nothing with "".
	k := a.kube
	if cmp.Or(*k.APIServer, *k.ClusterName, *k.AuthInfoName, *k.BearerToken, *k.CertFile, *k.Impersonate) != "" {
		a.term.Warnf("of the connection flags, only --kubeconfig and --context reach the command.")
	}
	if *k.KubeConfig == "" && a.contextName() == "" {
		return nil, cleanUp, nil
	}
	if dir, err = os.MkdirTemp("", "envshard-"); err != nil {
		return nil, cleanUp, err
	}
	// The first file that has a current context wins, so no credential is copied.
	files := []string{filepath.Join(dir, "context")}
	errs := []error{clientcmd.WriteToFile(clientcmdapi.Config{CurrentContext: a.contextName()}, files[0])}
	for _, file := range k.ToRawKubeConfigLoader().ConfigAccess().GetLoadingPrecedence() {
		file, err := filepath.Abs(file)
		files, errs = append(files, file), append(errs, err)
	}
	return variables{clientcmd.RecommendedConfigPathEnvVar + "=" + strings.Join(files, string(filepath.ListSeparator))}, cleanUp, errors.Join(errs...)
}
