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
//
// The zero File keeps what it is given in memory until it is opened. A program that
// fails before it starts its manager thus leaves the log empty, for its own message.
type File struct {
	mu sync.Mutex
	// file is nil until Open has succeeded, and unsaved has the writes until then.
	file    *os.File
	unsaved []byte
	// memory is nil after Close.
	memory []byte
	// title is the start of the first write.
	title []byte
}

// Open maps a termination log, which must exist and be empty.
func (f *File) Open(path string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err != nil || info.Size() > 0 {
		return errors.Join(err, errTaken, file.Close())
	}
	if f.memory, err = mapFile(file); err != nil {
		return errors.Join(fmt.Errorf("cannot map %s: %w", path, err), file.Close())
	}
	if f.file = file; f.unsaved != nil {
		_, _ = f.write(f.unsaved, 0) // If this fails, so does every later write, and peers find no note.
		f.unsaved = nil
	}
	return nil
}

// WriteAt implements [io.WriterAt].
func (f *File) WriteAt(data []byte, at int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil {
		return f.write(data, at)
	}
	if missing := int(at) + len(data) - len(f.unsaved); missing > 0 {
		f.unsaved = append(f.unsaved, make([]byte, missing)...)
	}
	return copy(f.unsaved[at:], data), nil
}

func (f *File) write(data []byte, at int64) (int, error) {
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

// Close takes the note out of a log that is open, so that the kubelet can fall back on the
// container's output, and the program can leave a message of its own.
func (f *File) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.ifOurs(func() { err = f.file.Truncate(0) })
	memory := f.memory
	f.memory = nil
	return errors.Join(err, unmap(memory), f.file.Close())
}
