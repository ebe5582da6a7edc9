package process_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox/process"
)

const parentVariable = "PROCESS_TEST_PARENT"

func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) != "" {
		fmt.Fprintln(os.Stderr, parent())
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// parent starts a child that has a child of its own, and pauses it. All three
// hold standard output open, so its end shows that none of them is left.
func parent() error {
	dir, _, err := process.TempDir("process-test-")
	if err != nil {
		return err
	}
	cmd := exec.Command("/bin/sh", "-c", `trap '' HUP; sleep 600 & echo "$0"; kill -STOP $$`, dir)
	cmd.Stdout = os.Stdout
	if _, err := process.Start(cmd, filepath.Join(dir, "log")); err != nil {
		return err
	}
	time.Sleep(10 * time.Minute)
	return errors.New("nobody killed the parent")
}

func TestNothingOutlivesTheParent(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			read, write, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer read.Close()
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), parentVariable+"=1")
			cmd.Stdout, cmd.Stderr = write, os.Stderr
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			deadline := time.Now().Add(time.Minute)
			if err := errors.Join(cmd.Start(), write.Close(), read.SetReadDeadline(deadline)); err != nil {
				t.Fatal(err)
			}
			dir, err := bufio.NewReader(read).ReadString('\n')

			// To the whole group, as a terminal sends it.
			if err := errors.Join(err, syscall.Kill(-cmd.Process.Pid, signal)); err != nil {
				t.Fatal(err)
			}
			_ = cmd.Wait()
			if _, err := io.ReadAll(read); err != nil {
				t.Errorf("a process is left: %v", err)
			}
			for ; ; time.Sleep(10 * time.Millisecond) {
				if _, err := os.Stat(strings.TrimSpace(dir)); errors.Is(err, fs.ErrNotExist) {
					break
				} else if time.Now().After(deadline) {
					t.Fatalf("%s is left", dir)
				}
			}
		})
	}
}

func TestDiedQuotesTheLog(t *testing.T) {
	p, err := process.Start(exec.Command("/bin/sh", "-c", "echo address in use >&2; exit 3"), filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	<-p.Done()
	if got, want := fmt.Sprint(p.Died()), "sh ended (exit status 3). Its log ends:\naddress in use"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
