//go:build !unix

package crashnote

import (
	"errors"
	"os"
)

func mapFile(*os.File) ([]byte, error) { return nil, errors.ErrUnsupported }

func unmap([]byte) error { return nil }
