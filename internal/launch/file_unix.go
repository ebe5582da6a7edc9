//go:build unix

package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSize is far more than the variables take. A larger file is somebody else's.
const maxSize = 1 << 20

// Offer makes variables, each as NAME=VALUE, hold in every build that starts
// below this process from now on.
func Offer(variables []string) error {
	file, err := os.CreateTemp("", magic)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(magic + "\x00" + strings.Join(variables, "\x00"))
	if err := errors.Join(err, os.Remove(file.Name())); err != nil {
		return err
	}
	// One command may run below another, and the nearest counts.
	if inherited, _ := read(descriptor); strings.HasPrefix(inherited, magic) {
		_ = unix.Close(descriptor)
	}
	// Unlike the files that Go opens, this copy stays open in a program that is started.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD, descriptor)
	if err == nil && fd != descriptor {
		return errors.Join(fmt.Errorf("the file descriptor %d is in use", descriptor), unix.Close(fd))
	}
	return err
}

// find returns the file's content, or anything else if there is none. trusted
// says that it belongs to the user of this process.
func find() (content string, trusted bool) {
	if content, trusted = read(descriptor); strings.HasPrefix(content, magic) {
		return content, trusted
	}
	for pid := os.Getppid(); pid > 0; pid, _ = Parent(pid) {
		// The name is looked at first, because to open a pipe or a device has effects.
		link := fmt.Sprintf("/proc/%d/fd/%d", pid, descriptor)
		if target, _ := os.Readlink(link); !strings.HasPrefix(filepath.Base(target), magic) {
			continue
		}
		if fd, err := unix.Open(link, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			defer unix.Close(fd)
			return read(fd)
		}
	}
	return "", false
}

// read leaves the descriptor as it is, since it may be in use for something else.
func read(fd int) (content string, trusted bool) {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size > maxSize {
		return "", false
	}
	buffer := make([]byte, stat.Size)
	n, _ := unix.Pread(fd, buffer, 0)
	return string(buffer[:max(n, 0)]), int(stat.Uid) == os.Geteuid()
}
