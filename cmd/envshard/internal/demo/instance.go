package demo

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

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/internal/sandbox/process"
)

const (
	prod, laptop  = "prod", "laptop"
	leaseDuration = 10 * time.Second
)

// An instance is a courier process. Its name is also its user in the audit log.
type instance struct {
	*process.Process
	name, environment string
}

// findCourier prefers the courier that was installed with this program.
func findCourier() (string, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), operator)); err == nil {
			return path, nil
		}
	}
	if path, err := exec.LookPath(operator); err == nil {
		return path, nil
	}
	return "", errors.New(`the demo runs courier, which is neither beside envshard nor on PATH. "make install" installs both`)
}

func (s *stage) startInstances(ctx context.Context, courier string) error {
	for _, i := range []*instance{
		{name: "prod-1", environment: prod},
		{name: "prod-2", environment: prod},
		{name: "prod-3", environment: prod},
		{name: laptop, environment: laptop},
	} {
		if err := s.start(courier, i); err != nil {
			return err
		}
	}
	return s.await(ctx, s.balanced)
}

func (s *stage) start(courier string, i *instance) error {
	kubeconfig, err := s.kubeconfig(i.name)
	if err != nil {
		return err
	}
	cmd := exec.Command(courier, "--kubeconfig="+kubeconfig, "--environment="+i.environment,
		"--lease-duration="+leaseDuration.String(), "--health-probe-bind-address=0")
	cmd.Env = ownVariables()
	if i.Process, err = process.Start(cmd, s.cluster.Path(i.name+".log")); err == nil {
		s.instances = append(s.instances, i)
	}
	return err
}

// envshard runs one of this program's own commands, which must exit with a code.
func (s *stage) envshard(ctx context.Context, code int, command string, args ...string) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	kubeconfig, err := s.kubeconfig(cliUser)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, append([]string{command, "--request-timeout=" + patience.String(),
		"--kubeconfig=" + kubeconfig, "--cache-dir=" + s.cluster.Path("cache")}, args...)...)
	cmd.Env, cmd.Cancel = ownVariables(), func() error { return cmd.Process.Signal(os.Interrupt) }
	var messages strings.Builder
	cmd.Stderr = &messages
	output, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != code {
		return nil, errors.Join(fmt.Errorf("envshard %s did not exit with %d: %s%s", command, code, output, &messages), err)
	}
	return output, nil
}

// kubeconfig returns the path of one for a new user, who may do anything.
func (s *stage) kubeconfig(user string) (string, error) {
	config, err := s.cluster.User(user, sandbox.AdminGroup)
	if err != nil {
		return "", err
	}
	return s.cluster.Kubeconfig(config)
}

// ownVariables leaves out the user's ENVSHARD_ variables, which are meant for their own operator.
func ownVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ENVSHARD_") })
}

func (s *stage) kill(name string) {
	at := slices.IndexFunc(s.instances, func(i *instance) bool { return i.name == name })
	s.instances[at].Kill()
	s.instances = slices.Delete(s.instances, at, at+1)
}

func (s *stage) killAll() {
	for _, i := range s.instances {
		i.Kill()
	}
}
