package format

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
//	leader busy: .                      this comes last, because a release that does not know it reads only so far
//
// SIGKILL can come between any two bytes. So a mark is set after its key has been written,
// and before the work begins: whatever the note has at that moment is true.
const (
	noteTitle      = "envshard crash note 1: "
	notePartitions = "\nbusy partitions: "
	noteReconciles = "\nreconciles: "
	noteEnd        = "\nend"
	noteLeader     = "\nleader busy: "

	leaseNameWidth = 3*63 + 2
	CrashNoteSlots = 64
	slotWidth      = 1 + len(ObjectKey{})

	partitionsAt = len(noteTitle) + leaseNameWidth + len(notePartitions)
	overflowAt   = partitionsAt + PartitionCount + len(noteReconciles)
	slotsAt      = overflowAt + 1
	noteEndAt    = slotsAt + CrashNoteSlots*slotWidth
	leaderAt     = noteEndAt + len(noteEnd) + len(noteLeader)

	marked, unmarked = '+', '.'
)

// An ObjectKey names an object in few bytes: it is a hash of its uid, in hexadecimal.
// Work that has no object has the zero value.
type ObjectKey [12]byte

// KeyOf returns the key of the object with a uid.
func KeyOf(uid types.UID) (key ObjectKey) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], xxhash.Sum64String(string(uid)))
	hex.Encode(key[:], raw[:len(key)/2])
	return key
}

// A CrashNoteWriter keeps a crash note up to date. It is not safe for concurrent use. It ignores
// errors: a note that can no longer be written is also one that nobody can read.
type CrashNoteWriter struct {
	// to is nil if the instance keeps no note.
	to io.WriterAt
	// taken has a bit for each slot in use. unlisted counts the reconciles that found none.
	taken    uint64
	unlisted int
	// scratch spares each update an allocation.
	scratch ObjectKey
}

// NewCrashNoteWriter writes an empty note. With a nil destination, it and its methods write nothing.
func NewCrashNoteWriter(to io.WriterAt) CrashNoteWriter {
	if to != nil {
		_, _ = to.WriteAt([]byte(noteTitle+strings.Repeat(" ", leaseNameWidth)+
			notePartitions+strings.Repeat(string(unmarked), PartitionCount)+
			noteReconciles+string(unmarked)+strings.Repeat(" ", CrashNoteSlots*slotWidth)+noteEnd+
			noteLeader+string(unmarked)), 0)
	}
	return CrashNoteWriter{to: to}
}

// SetLeaseName must be called before the instance's Lease is created.
func (n *CrashNoteWriter) SetLeaseName(leaseName string) {
	if n.to != nil && len(leaseName) <= leaseNameWidth {
		_, _ = n.to.WriteAt([]byte(leaseName+strings.Repeat(" ", leaseNameWidth-len(leaseName))), int64(len(noteTitle)))
	}
}

// MarkBusy says whether a reconcile or a write may be under way in a partition.
func (n *CrashNoteWriter) MarkBusy(p Partition, busy bool) { n.mark(partitionsAt+int(p), busy) }

// MarkLeaderBusy says whether a leader's reconcile, or a write that belongs to no partition, may be under way.
func (n *CrashNoteWriter) MarkLeaderBusy(busy bool) { n.mark(leaderAt, busy) }

func (n *CrashNoteWriter) mark(at int, on bool) {
	if n.to != nil {
		if n.scratch[0] = unmarked; on {
			n.scratch[0] = marked
		}
		_, _ = n.to.WriteAt(n.scratch[:1], int64(at))
	}
}

// List adds a reconcile, and returns what [CrashNoteWriter.Unlist] needs.
func (n *CrashNoteWriter) List(key ObjectKey) (slot uint8) {
	free := bits.TrailingZeros64(^n.taken)
	if free == CrashNoteSlots {
		n.unlisted++
		n.mark(overflowAt, true)
		return CrashNoteSlots
	}
	if n.taken |= 1 << free; n.to != nil {
		if n.scratch = key; key == (ObjectKey{}) {
			copy(n.scratch[:], "(no object) ")
		}
		_, _ = n.to.WriteAt(n.scratch[:], int64(slotsAt+free*slotWidth+1))
		n.mark(slotsAt+free*slotWidth, true)
	}
	return uint8(free)
}

// Unlist takes a reconcile out of the note.
func (n *CrashNoteWriter) Unlist(slot uint8) {
	if slot == CrashNoteSlots {
		n.unlisted--
		n.mark(overflowAt, n.unlisted > 0)
		return
	}
	n.taken &^= 1 << slot
	n.mark(slotsAt+int(slot)*slotWidth, false)
}

// A CrashNote is what the crash note of a container that has ended proves.
type CrashNote struct {
	LeaseName string
	// Busy has the partitions in which a write may still be on its way.
	Busy Set
	// LeaderBusy says the same of the work that runs on the leader alone. It is true if the note does not say.
	LeaderBusy bool
	// Reconciling has the keys of the objects that were being reconciled. It is empty
	// if the note had no room for all of them.
	Reconciling []string
	// Alone says that there was only one reconcile.
	Alone bool
}

// ReadCrashNote reports whether a termination message has a whole crash note.
func ReadCrashNote(message string) (d CrashNote, ok bool) {
	// The kubelet puts the container runtime's own message first, if there is one.
	message = message[max(0, strings.Index(message, noteTitle)):]
	for at, text := range map[int]string{0: noteTitle, partitionsAt - len(notePartitions): notePartitions, overflowAt - len(noteReconciles): noteReconciles, noteEndAt: noteEnd} {
		if len(message) < at || !strings.HasPrefix(message[at:], text) {
			return CrashNote{}, false
		}
	}
	d.LeaseName = strings.TrimSpace(message[len(noteTitle):][:leaseNameWidth])
	d.LeaderBusy = !strings.HasPrefix(message[noteEndAt:], noteEnd+noteLeader+string(unmarked))
	for p := range PartitionCount {
		if message[partitionsAt+p] != unmarked {
			d.Busy.Add(Partition(p))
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
		if reconciles++; IsLabel(string(slot[1:])) {
			d.Reconciling = append(d.Reconciling, string(slot[1:]))
		}
	}
	d.Alone = reconciles == 1
	return d, true
}

// A Suspect is an object that was being reconciled when an instance died.
type Suspect struct {
	Key string `json:"key"`
	// Strikes counts its crashes since it was last cleared.
	Strikes int `json:"strikes"`
	// Instance is the last that died, and Version that one's. To any other version
	// the object is no more than a suspect.
	Instance string `json:"instance"`
	Version  string `json:"version,omitempty"`
}

// BuildName tells two binaries apart, also when they have the same version. The
// build is empty for an instance that does not say which binary it is.
func BuildName(version, build string) string { return strings.TrimSuffix(version+" "+build, " ") }
