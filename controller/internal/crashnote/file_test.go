//go:build unix

package crashnote

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

const note = "a note with a title, and a mark: ."

func open(t *testing.T) (_ *File, path string, read func() string) {
	path = filepath.Join(t.TempDir(), "termination-log")
	must(t, os.WriteFile(path, nil, 0o600))
	f := &File{}
	_, err := f.WriteAt([]byte(note), 0)
	must(t, err)
	must(t, f.Open(path))
	return f, path, func() string {
		text, err := os.ReadFile(path)
		must(t, err)
		return string(text)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAStoreReachesTheFileAndCloseEmptiesIt(t *testing.T) {
	f, _, read := open(t)
	_, err := f.WriteAt([]byte("+"), int64(len(note)-1))
	if must(t, err); read() != note[:len(note)-1]+"+" {
		t.Errorf("the file has %q", read())
	}
	if must(t, f.Close()); read() != "" {
		t.Errorf("after Close the file has %q", read())
	}
	if _, err := f.WriteAt([]byte("+"), 0); err == nil {
		t.Error("a write after Close succeeds")
	}
}

// An empty message truncates the file, and so takes the memory away.
func TestTheProgramsOwnMessageWins(t *testing.T) {
	for _, message := range []string{"", "the database is gone, and so this message is longer than the note"} {
		f, path, read := open(t)
		must(t, os.WriteFile(path, []byte(message), 0o600))
		if _, err := f.WriteAt([]byte("+"), int64(len(note)-1)); !errors.Is(err, errTaken) {
			t.Errorf("a write gives %v", err)
		}
		if must(t, f.Close()); read() != message {
			t.Errorf("the file has %q, want %q", read(), message)
		}
	}
}

func TestALogThatHasTextIsLeftAlone(t *testing.T) {
	f, path, _ := open(t)
	defer f.Close()
	if err := new(File).Open(path); !errors.Is(err, errTaken) {
		t.Errorf("a second Open gives %v", err)
	}
}
