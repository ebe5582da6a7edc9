package sharding

import (
	"encoding/binary"
	"encoding/hex"
	"io"
	"math/bits"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/types"
)

// A crash note is text of a fixed layout, so that an update is a store of a few bytes:
//
//	envshard crash note 1: courier.prod.ID
//	busy partitions: ...+....           one mark for each partition
//	reconciles: .+5c1d0e44a9b7.03f1...   a mark for an overflow, then a mark and a key for each slot
//	end
//
// SIGKILL can come between any two bytes. So a mark is set after its key has been written,
// and before the work begins: whatever the note has at that moment is true.
const (
	noteTitle      = "envshard crash note 1: "
	notePartitions = "\nbusy partitions: "
	noteReconciles = "\nreconciles: "
	noteEnd        = "\nend"

	leaseNameWidth = 3*63 + 2
	noteSlots      = 64
	slotWidth      = 1 + len(objectKey{})

	partitionsAt = len(noteTitle) + leaseNameWidth + len(notePartitions)
	overflowAt   = partitionsAt + partitionCount + len(noteReconciles)
	slotsAt      = overflowAt + 1
	noteEndAt    = slotsAt + noteSlots*slotWidth

	marked, unmarked = '+', '.'
)

// An objectKey names an object in few bytes: it is a hash of its uid, in hexadecimal.
// Work that has no object has the zero value.
type objectKey [12]byte

func keyOf(uid types.UID) (key objectKey) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], xxhash.Sum64String(string(uid)))
	hex.Encode(key[:], raw[:len(key)/2])
	return key
}

// A noteWriter keeps a crash note up to date. The gate's lock guards it. It ignores
// errors: a note that can no longer be written is also one that nobody can read.
type noteWriter struct {
	// to is nil if the instance keeps no note.
	to io.WriterAt
	// taken has a bit for each slot in use. unlisted counts the reconciles that found none.
	taken    uint64
	unlisted int
	// scratch spares each update an allocation.
	scratch objectKey
}

func newNoteWriter(to io.WriterAt) noteWriter {
	if to != nil {
		_, _ = to.WriteAt([]byte(noteTitle+strings.Repeat(" ", leaseNameWidth)+
			notePartitions+strings.Repeat(string(unmarked), partitionCount)+
			noteReconciles+string(unmarked)+strings.Repeat(" ", noteSlots*slotWidth)+noteEnd), 0)
	}
	return noteWriter{to: to}
}

// name must be called before the instance's Lease is created.
func (n *noteWriter) name(leaseName string) {
	if n.to != nil && len(leaseName) <= leaseNameWidth {
		_, _ = n.to.WriteAt([]byte(leaseName+strings.Repeat(" ", leaseNameWidth-len(leaseName))), int64(len(noteTitle)))
	}
}

func (n *noteWriter) mark(at int, on bool) {
	if n.to != nil {
		if n.scratch[0] = unmarked; on {
			n.scratch[0] = marked
		}
		_, _ = n.to.WriteAt(n.scratch[:1], int64(at))
	}
}

// list adds a reconcile, and returns what [noteWriter.unlist] needs.
func (n *noteWriter) list(key objectKey) (slot uint8) {
	free := bits.TrailingZeros64(^n.taken)
	if free == noteSlots {
		n.unlisted++
		n.mark(overflowAt, true)
		return noteSlots
	}
	if n.taken |= 1 << free; n.to != nil {
		if n.scratch = key; key == (objectKey{}) {
			copy(n.scratch[:], "(no object) ")
		}
		_, _ = n.to.WriteAt(n.scratch[:], int64(slotsAt+free*slotWidth+1))
		n.mark(slotsAt+free*slotWidth, true)
	}
	return uint8(free)
}

func (n *noteWriter) unlist(slot uint8) {
	if slot == noteSlots {
		n.unlisted--
		n.mark(overflowAt, n.unlisted > 0)
		return
	}
	n.taken &^= 1 << slot
	n.mark(slotsAt+int(slot)*slotWidth, false)
}

// A death is what the crash note of a container that has ended proves.
type death struct {
	leaseName string
	// busy has the partitions in which a write may still be on its way.
	busy Set
	// reconciling has the keys of the objects that were being reconciled. It is empty
	// if the note had no room for all of them.
	reconciling []string
	// alone says that there was only one reconcile.
	alone bool
}

// readNote reports whether a termination message has a whole crash note.
func readNote(message string) (d death, ok bool) {
	// The kubelet puts the container runtime's own message first, if there is one.
	message = message[max(0, strings.Index(message, noteTitle)):]
	for at, text := range map[int]string{0: noteTitle, partitionsAt - len(notePartitions): notePartitions, overflowAt - len(noteReconciles): noteReconciles, noteEndAt: noteEnd} {
		if len(message) < at || !strings.HasPrefix(message[at:], text) {
			return death{}, false
		}
	}
	d.leaseName = strings.TrimSpace(message[len(noteTitle):][:leaseNameWidth])
	for p := range partitionCount {
		if message[partitionsAt+p] != unmarked {
			d.busy.add(Partition(p))
		}
	}
	if message[overflowAt] != unmarked {
		return d, true
	}
	reconciles := 0
	for slot := range slices.Chunk([]byte(message[slotsAt:noteEndAt]), slotWidth) {
		if slot[0] != marked {
			continue
		}
		if reconciles++; isLabel(string(slot[1:])) {
			d.reconciling = append(d.reconciling, string(slot[1:]))
		}
	}
	d.alone = reconciles == 1
	return d, true
}
