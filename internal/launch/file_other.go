//go:build !unix

package launch

import "errors"

// Offer fails, because the commands run no build on this platform.
func Offer([]string) error { return errors.ErrUnsupported }

func find() (content string, trusted bool) { return "", false }
