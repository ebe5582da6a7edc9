package parity

import (
	"bytes"
	"encoding/json"
	"os"
	"time"
)

// The events that every habit has.
const (
	begin  = "begin"
	end    = "end"
	served = "served"
)

// A journal is a file to which all processes of a test append what they do, in one order.
type journal struct{ path, process string }

type entry struct {
	At                        time.Time
	Process, Event, Key, Text string
}

func (j journal) note(event, key, text string) {
	line, _ := json.Marshal(entry{time.Now(), j.process, event, key, text}) // These types always marshal.
	file, err := os.OpenFile(j.path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return // The test is over, and its folder is gone.
	}
	defer file.Close()
	_, _ = file.Write(append(line, '\n'))
}

// read returns the entries of an event, or all for "".
func (j journal) read(event string) (entries []entry) {
	data, _ := os.ReadFile(j.path) // Until the first entry there is no file.
	for line := range bytes.Lines(data) {
		var e entry
		if json.Unmarshal(line, &e) == nil && (event == "" || e.Event == event) {
			entries = append(entries, e)
		}
	}
	return entries
}
