package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/loan"
)

// borrower returns the environment to lend to, given the value of --environment.
func borrower(flag string) (string, error) {
	source, given := "--environment", flag
	if flag == "" {
		source, given = "$"+environmentVariable, strings.TrimSpace(os.Getenv(environmentVariable))
	}
	// What was typed is not rewritten: an operator given the same text would refuse it.
	if given != "" {
		err := cleanName(source, &given, given)
		return given, err
	}
	login := os.Getenv("USER")
	if current, err := user.Current(); login == "" && err == nil {
		login = current.Username
	}
	if name := environmentOf(login); name != "" {
		return name, nil
	}
	return "", fmt.Errorf("cannot make an environment's name of the user name %q. Give one with --environment", login)
}

// environmentOf makes "jane-doe" of "Jane.Doe" and of "CORP\jane_doe".
func environmentOf(login string) string {
	login = strings.ToLower(login[strings.LastIndexByte(login, '\\')+1:])
	name := strings.Join(strings.FieldsFunc(login, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "-")
	return strings.TrimRight(name[:min(len(name), 63)], "-")
}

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
