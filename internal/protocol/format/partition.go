package format

import (
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// PartitionCount is how many partitions there are. It is part of the format.
const PartitionCount = 256

// A Partition is one of the 256 buckets into which objects fall.
type Partition uint8

// PartitionOf returns an object's partition: the low byte of the xxhash64 of
// "namespace/name", or with byNamespace of the namespace, if it has one.
func PartitionOf(namespace, name string, byNamespace bool) Partition {
	var digest xxhash.Digest
	digest.Reset()
	_, _ = digest.WriteString(namespace)
	if !byNamespace || namespace == "" {
		_, _ = digest.WriteString("/")
		_, _ = digest.WriteString(name)
	}
	return Partition(digest.Sum64() % PartitionCount)
}

func (p Partition) String() string { return strconv.Itoa(int(p)) }

// A Set is a set of partitions. As text it is a list of ranges: "0-84,170".
type Set struct {
	words [PartitionCount / 64]uint64
}

// Has reports whether p is in the set.
func (s Set) Has(p Partition) bool { return s.words[p/64]&(1<<(p%64)) != 0 }

// Len returns the number of partitions in the set.
func (s Set) Len() (n int) {
	for _, word := range s.words {
		n += bits.OnesCount64(word)
	}
	return n
}

// All yields the partitions in ascending order.
func (s Set) All() iter.Seq[Partition] {
	return func(yield func(Partition) bool) {
		for i, word := range s.words {
			for ; word != 0; word &= word - 1 {
				if !yield(Partition(i*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// Complement returns the partitions that are not in the set.
func (s Set) Complement() Set {
	for i := range s.words {
		s.words[i] = ^s.words[i]
	}
	return s
}

// Without returns the partitions of s that are not in other.
func (s Set) Without(other Set) Set {
	for i := range s.words {
		s.words[i] &^= other.words[i]
	}
	return s
}

// Union returns the partitions that are in either set.
func (s Set) Union(other Set) Set {
	for i := range s.words {
		s.words[i] |= other.words[i]
	}
	return s
}

func (s *Set) Add(p Partition)    { s.words[p/64] |= 1 << (p % 64) }
func (s *Set) Remove(p Partition) { s.words[p/64] &^= 1 << (p % 64) }

// First returns the n lowest partitions of the set, or all if it has fewer.
func (s Set) First(n int) (taken Set) {
	if n >= s.Len() {
		return s
	}
	for p := range s.All() {
		if n--; n < 0 {
			break
		}
		taken.Add(p)
	}
	return taken
}

func (s Set) String() string {
	var ranges []string
	for p := range s.All() {
		if p > 0 && s.Has(p-1) {
			continue
		}
		last := p
		for last < PartitionCount-1 && s.Has(last+1) {
			last++
		}
		if last == p {
			ranges = append(ranges, p.String())
		} else {
			ranges = append(ranges, p.String()+"-"+last.String())
		}
	}
	return strings.Join(ranges, ",")
}

// MarshalText implements [encoding.TextMarshaler].
func (s Set) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Set) UnmarshalText(text []byte) error {
	*s = Set{}
	if len(text) == 0 {
		return nil
	}
	for part := range strings.SplitSeq(string(text), ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		low, lowErr := strconv.ParseUint(from, 10, 8)
		high, highErr := strconv.ParseUint(to, 10, 8)
		if lowErr != nil || highErr != nil || low > high {
			return fmt.Errorf("%s is not a range of partitions from 0 to 255", Quote(part))
		}
		for p := low; p <= high; p++ {
			s.Add(Partition(p))
		}
	}
	return nil
}
