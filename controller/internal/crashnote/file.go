// Package crashnote keeps an instance's crash note in its container's termination log,
// and reads its peers' notes from the statuses of their Pods. The kubelet puts the
// log there when the container ends, also after SIGKILL.
package crashnote

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
)

const (
	// size is as much as the kubelet reads.
	size = 4096
	// titleLength is how much of its start tells the note from somebody else's text.
	titleLength = 16
)

var errTaken = errors.New("something else has written to the termination log")

// A File is a termination log, mapped into memory so that an update costs no system
// call. It gives way to anybody else who writes the log. Its first write must be the
// longest. It is safe for concurrent use.
type File struct {
	mu   sync.Mutex
	file *os.File
	// memory is nil after Close.
	memory []byte
	// title is the start of the first write.
	title []byte
}

// Open maps a termination log, which must exist and be empty.
func Open(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if info, err := file.Stat(); err != nil || info.Size() > 0 {
		return nil, errors.Join(err, errTaken, file.Close())
	}
	if f.memory, err = mapFile(file); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot map %s: %w", path, err), file.Close())
	}
	return f, nil
}

// WriteAt implements [io.WriterAt].
func (f *File) WriteAt(data []byte, at int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.title == nil {
		f.title = bytes.Clone(data[:min(len(data), titleLength)])
		return f.file.WriteAt(data, at) // Unlike a store, this makes the file longer.
	}
	return len(data), f.ifOurs(func() { copy(f.memory[at:], data) })
}

// ifOurs runs do unless the log has been overwritten. The memory of a file that
// somebody has truncated is gone, and to touch it would end the process.
func (f *File) ifOurs(do func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errTaken
		}
	}()
	if f.memory == nil || !bytes.HasPrefix(f.memory, f.title) {
		return errTaken
	}
	do()
	return nil
}

// Close takes the note out of the log, so that the kubelet can fall back on the
// container's output, and the program can leave a message of its own.
func (f *File) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.ifOurs(func() { err = f.file.Truncate(0) })
	memory := f.memory
	f.memory = nil
	return errors.Join(err, unmap(memory), f.file.Close())
}
