package lease

import (
	"fmt"
	"hash/crc32"
	"strings"
)

// A quiet Lease has four labels, each with one hexadecimal digit of a hash of its name. A label
// selector cannot say "not quiet, or this one". But "notin" also matches a Lease without the
// label, so a selector can rule out every digit except those of one name.

var quietLabels = [...]string{"envshard.dev/quiet-1", "envshard.dev/quiet-2", "envshard.dev/quiet-3", "envshard.dev/quiet-4"}

func quietDigits(name string) string {
	return fmt.Sprintf("%04x", uint16(crc32.ChecksumIEEE([]byte(name))))
}

// Selector returns the label selector for an operator's Leases. Unless own is empty, it leaves out
// the quiet ones, except the Lease of that name and one in 65,536 of the others.
func Selector(operator, own string) string {
	selector := GroupLabel + "=" + operator
	if own == "" {
		return selector
	}
	for i, digit := range quietDigits(own) {
		others := strings.Split(strings.Replace("0123456789abcdef", string(digit), "", 1), "")
		selector += fmt.Sprintf(",%s notin (%s)", quietLabels[i], strings.Join(others, ","))
	}
	return selector
}
