package parity

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"envshard.dev/envshard/test/internal/harness"
)

// crashes dies of an object, until the test says that it is fixed.
var crashes = habit("crashes", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(context.Context, *corev1.ConfigMap) (ctrl.Result, error) {
		if len(o.read("fixed")) == 0 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		return ctrl.Result{}, nil
	}))
})

func TestAFixWithTheSameVersionEndsAQuarantine(t *testing.T) {
	slow(t, crashes, func(f *fleet) {
		name := f.create(1, nil)[0]
		for range 2 {
			log := harness.NewTerminationLog(f, f.cluster, f.namespace)
			f.start("--crash-note", log.Path).ExitCode()
			log.Report()
		}
		if f.mode == envshard {
			p := f.start("--crash-note", harness.NewTerminationLog(f, f.cluster, f.namespace).Path)
			p.AwaitLog("Quarantined an object")
			p.Terminate()
		}

		self, err := os.Executable()
		harness.Must(f, err)
		program, err := os.ReadFile(self)
		harness.Must(f, err)
		fixed := filepath.Join(f.TempDir(), "fixed")
		// No other test forks while the file is open for writing, or it could not be run.
		syscall.ForkLock.RLock()
		err = os.WriteFile(fixed, append(program, "a fix"...), 0o700)
		syscall.ForkLock.RUnlock()
		harness.Must(f, err)
		f.note("fixed", "", "")
		f.startProgram(fixed)
		f.awaitServed(name)
	})
}
