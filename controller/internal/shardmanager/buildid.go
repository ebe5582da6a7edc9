package shardmanager

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// binaryID returns ARCHITECTURE-HASH of the running program, or "" if its file cannot be read.
// A version does not tell builds apart: every build without .git has the same one.
var binaryID = sync.OnceValue(func() string {
	path, err := os.Executable()
	if err != nil {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	digest := xxhash.New()
	if _, err := io.Copy(digest, file); err != nil {
		return ""
	}
	return fmt.Sprintf("%s-%016x", runtime.GOARCH, digest.Sum64())
})
