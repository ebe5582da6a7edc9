package loan

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/internal/launch"
)

// CheckCommand refuses a command that can be seen to start a wrong operator, or one out of our reach.
func CheckCommand(command []string) error {
	if err := child.Supported(); err != nil {
		return fmt.Errorf("%w. Leave the command out, and start the operator in another terminal with the variables that borrow prints", err)
	}
	if err := child.CheckLauncher(command[0], command[1:]); err != nil {
		return fmt.Errorf("%w. Or leave the command out, and give the build the variables that borrow prints", err)
	}
	program, err := exec.LookPath(command[0])
	if err != nil {
		return fmt.Errorf("cannot run the command: %w", err)
	}
	return new(child.Programs).Check(program)
}

// operatorVariables put an operator in the loan's environment, beside the others.
func (l *Loan) operatorVariables() []string {
	v := []string{
		child.EnvironmentVariable + "=" + l.Environment, launch.LentToVariable + "=" + l.Environment,
		child.LeaseNamespaceVariable + "=" + l.Operator.LeaseNamespace,
	}
	if name := l.Operator.DefaultEnvironment; name != "" {
		v = append(v, child.DefaultEnvironmentVariable+"="+name)
	}
	return v
}

// checkCommandLine refuses a command whose words would override
// [Loan.operatorVariables]. The operator checks its own settings too, which catches
// a flag in a script. But by then the loan has begun.
func (l *Loan) checkCommandLine() error {
	for i, word := range l.Command {
		name, value, joined := strings.Cut(word, "=")
		if !joined && i+1 < len(l.Command) {
			value, word = l.Command[i+1], word+" "+l.Command[i+1]
		}
		value = strings.ToLower(strings.TrimSpace(value))
		var wrong bool
		switch name {
		case "--environment", "-environment", child.EnvironmentVariable:
			// An operator may have a flag of this name for a purpose of its own.
			wrong = value != l.Environment && (value == l.Operator.DefaultEnvironment || slices.Contains(l.Operator.Environments, value))
		case "--default-environment", "-default-environment", child.DefaultEnvironmentVariable:
			wrong = value == l.Environment
		}
		if wrong {
			return fmt.Errorf("with %q the command could join production or get other objects that were not lent to %q. Leave it out: borrow sets the environment",
				word, l.Environment)
		}
	}
	return nil
}

// runCommand runs the command on our terminal, and with --rerun again on each
// Enter. It returns the last run, which goes on if ctx has ended, and why there
// is no further one.
func (l *Loan) runCommand(ctx context.Context, streams genericiooptions.IOStreams, v []string) (*child.Child, error) {
	// A script may set the other variables. If that is to join another environment, the operator refuses.
	guard, err := child.NewGuard(&child.Programs{}, []string{launch.LentToVariable + "=" + l.Environment, l.CacheVariable(l.AlsoRead)})
	if err != nil {
		return nil, err
	}
	defer guard.Close()
	for {
		cmd := exec.Command(l.Command[0], l.Command[1:]...)
		cmd.Env = slices.Concat(os.Environ(), v, []string{guard.Path()})
		cmd.Stdin, cmd.Stdout, cmd.Stderr = streams.In, streams.Out, streams.ErrOut
		run, err := child.Start(cmd)
		if err != nil {
			return nil, err
		}
		if err := run.Supervise(ctx, guard); err != nil {
			return run, err
		}
		if !l.Rerun || ctx.Err() != nil {
			return run, errCommandEnded
		}
		if !l.term.AwaitEnter(ctx, fmt.Sprintf("The command exited with %d. The loan holds. Press Enter to run it again, or Ctrl-C to end the loan.", run.ExitCode())) {
			return run, errCommandEnded
		}
	}
}

// pinKubeconfig passes on the kubeconfig and context of the loan. Otherwise the
// operator would start in whichever context is current by then, which may be
// another cluster. cleanUp must be called, also after an error.
func (l *Loan) pinKubeconfig() (_ []string, cleanUp func(), err error) {
	var dir string
	cleanUp = func() { _ = os.RemoveAll(dir) } // It does nothing with "".
	if len(l.Kubeconfigs) == 0 {
		return nil, cleanUp, nil
	}
	if dir, err = os.MkdirTemp("", "envshard-"); err != nil {
		return nil, cleanUp, err
	}
	// The first file that has a current context wins, so no credential is copied.
	files := []string{filepath.Join(dir, "context")}
	errs := []error{clientcmd.WriteToFile(clientcmdapi.Config{CurrentContext: l.Context}, files[0])}
	for _, file := range l.Kubeconfigs {
		file, err := filepath.Abs(file)
		files, errs = append(files, file), append(errs, err)
	}
	return []string{clientcmd.RecommendedConfigPathEnvVar + "=" + strings.Join(files, string(filepath.ListSeparator))}, cleanUp, errors.Join(errs...)
}
