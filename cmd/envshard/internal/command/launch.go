package command

import (
	"cmp"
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
	v := variables{environmentVariable + "=" + terms.Environment, leaseNamespaceVariable + "=" + terms.Operator.LeaseNamespace}
	if name := terms.Operator.DefaultEnvironment; name != "" {
		v = append(v, defaultEnvironmentVariable+"="+name)
	}
	return v
}

// startCommand runs a command on our terminal, against our cluster.
func (a *app) startCommand(args []string, v variables) (_ *child.Child, cleanUp func(), _ error) {
	var dir string
	cleanUp = func() { _ = os.RemoveAll(dir) } // It does nothing with "".
	if *a.kube.Context != "" {
		var err error
		if dir, err = os.MkdirTemp("", "envshard-"); err != nil {
			return nil, nil, fmt.Errorf("cannot write a kubeconfig for the command: %w", err)
		}
	}
	kubeconfig, err := a.pinKubeconfig(dir)
	if err != nil {
		cleanUp()
		return nil, nil, fmt.Errorf("cannot write a kubeconfig for the command: %w", err)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = slices.Concat(os.Environ(), v, kubeconfig)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.streams.In, a.streams.Out, a.streams.ErrOut
	started, err := child.Start(cmd)
	if err != nil {
		cleanUp()
	}
	return started, cleanUp, err
}

// pinKubeconfig passes on --kubeconfig and --context. Otherwise the operator
// would start in the current context, which may be another cluster.
func (a *app) pinKubeconfig(dir string) (variables, error) {
	k := a.kube
	if cmp.Or(*k.APIServer, *k.ClusterName, *k.AuthInfoName, *k.BearerToken, *k.CertFile, *k.Impersonate) != "" {
		a.term.Warnf("of the connection flags, only --kubeconfig and --context reach the command.")
	}
	if *k.KubeConfig == "" && *k.Context == "" {
		return nil, nil
	}
	var files []string
	var errs []error
	if *k.Context != "" {
		// The first file that has a current context wins, so no credential is copied.
		files = append(files, filepath.Join(dir, "context"))
		errs = append(errs, clientcmd.WriteToFile(clientcmdapi.Config{CurrentContext: *k.Context}, files[0]))
	}
	for _, file := range k.ToRawKubeConfigLoader().ConfigAccess().GetLoadingPrecedence() {
		file, err := filepath.Abs(file)
		files, errs = append(files, file), append(errs, err)
	}
	return variables{clientcmd.RecommendedConfigPathEnvVar + "=" + strings.Join(files, string(filepath.ListSeparator))}, errors.Join(errs...)
}
