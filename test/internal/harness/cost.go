package harness

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// A Cost is that of one run of a command, and of what it has started.
type Cost struct {
	Wall, CPU time.Duration
	// Memory is the most that the command itself had resident, in bytes.
	Memory uint64
}

func (c Cost) String() string {
	return fmt.Sprintf("%6.1f s, %5.1f s of CPU, %4d MiB", c.Wall.Seconds(), c.CPU.Seconds(), c.Memory>>20)
}

// Measure runs a command on Linux, with no time limit. It must succeed, or exit with one of the allowed codes.
func Measure(t testing.TB, cmd *exec.Cmd, allowed ...int) (c Cost) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	began, ended := time.Now(), make(chan error)
	Must(t, cmd.Start())
	process, err := procfs.NewProc(cmd.Process.Pid)
	Must(t, err)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil && !slices.Contains(allowed, cmd.ProcessState.ExitCode()) {
				t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
			}
			c.Wall, c.CPU = time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
			return c
		case <-time.After(10 * time.Millisecond):
			// The peak that a process leaves at its end is no use, since Linux starts it at the parent's.
			status, _ := process.NewStatus() // It may just have ended.
			c.Memory = max(c.Memory, status.VmHWM)
		}
	}
}
