// Package history records what an operator's processes did, and judges that by
// the guarantees G1 to G5. It shares no code with what it judges.
package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// A Kind says what an [Event] is.
type Kind string

// A process records these about each of its runs: a reconcile or a cleanup.
const (
	Began Kind = "began"
	// Cancelled says that the run's context has ended.
	Cancelled Kind = "cancelled"
	// Writing comes before the run calls its client, and so before the fence.
	Writing Kind = "writing"
	// Wrote comes when that call returns, with its error.
	Wrote Kind = "wrote"
	Ended Kind = "ended"
)

// The test records these about a process.
const (
	Started Kind = "started"
	Frozen  Kind = "frozen"
	Thawed  Kind = "thawed"
	Exited  Kind = "exited"
)

// An Event is one line of a log.
type Event struct {
	// At is on the machine's clock, like the times in the audit log.
	At      time.Time `json:"at"`
	Kind    Kind      `json:"kind"`
	Process string    `json:"process"`
	// Environment comes with Started.
	Environment string `json:"environment,omitempty"`
	// Run is unique over all processes.
	Run   string `json:"run,omitempty"`
	Saw   Copy   `json:"saw,omitzero"`
	Error string `json:"error,omitempty"`
}

// A Copy is an object as somebody saw it.
type Copy struct {
	// Name is never used twice in one history.
	Name        string `json:"name"`
	Version     uint64 `json:"version"`
	Claim       string `json:"claim,omitempty"`
	Finalizer   bool   `json:"finalizer,omitempty"`
	Terminating bool   `json:"terminating,omitempty"`
	// Want counts the user's changes.
	Want int `json:"want,omitempty"`
}

// A Log is a file that several processes append to. Each event is one system
// call, so lines never mix, and kill -9 loses none.
type Log struct {
	file *os.File
}

// OpenLog opens the log at path, or creates it.
func OpenLog(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	return &Log{file}, err
}

// Record appends an event that happens now. It panics if it cannot: a history
// with a hole would prove nothing.
func (l *Log) Record(event Event) {
	event.At = time.Now()
	if err := json.NewEncoder(l.file).Encode(event); err != nil {
		panic(err)
	}
}

// Close closes the file.
func (l *Log) Close() error { return l.file.Close() }

// A Tail reads a [Log] as it grows.
type Tail struct {
	Path   string
	offset int64
}

// Read calls each with the events that were added since the last call.
func (t *Tail) Read(each func(Event)) error {
	file, err := os.Open(t.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := file.Seek(t.offset, io.SeekStart); err != nil {
		return err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		var event Event
		if err = errors.Join(err, json.Unmarshal(line, &event)); err != nil {
			return fmt.Errorf("cannot read %s at byte %d: %w", t.Path, t.offset, err)
		}
		t.offset += int64(len(line))
		each(event)
	}
}
