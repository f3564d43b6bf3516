package store

import (
	"sync"

	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// memtable is the store's state in memory: every list, and the changes since the last
// checkpoint began. It performs no I/O. Its lock guards all fields and every list, and
// is held for each method unless recovery has the memtable to itself.
type memtable struct {
	sync.Mutex
	// An id is in at most one of lists and packedLists.
	lists       map[ID]*list
	packedLists map[ID]packedList
	dirty       dirtyState
	// The ids from nextID up to idCeiling are reserved in the journal, and unused.
	nextID, idCeiling ID
	lastClock         journal.ClockReading
}

// reset empties m for a checkpoint at position.
func (m *memtable) reset(position Position) {
	m.lists, m.packedLists = map[ID]*list{}, map[ID]packedList{}
	m.dirty = newDirtyState(position)
}

// applyOperation is the only way in which a change takes effect, both at commit and
// in a replay. l is the list that op edits, if any.
func (m *memtable) applyOperation(op *operation, l *list) {
	switch op.kind {
	case opMessage:
	case opClock:
		m.advanceClock(op.clock)
	case opSet:
		m.dirty.setRecord(op.key, dirtyRecord{append([]byte{}, op.value...), op.isCreate})
	case opDelete:
		m.dirty.setRecord(op.key, dirtyRecord{})
	default:
		m.editList(l, op)
	}
}

func (m *memtable) advanceClock(reading journal.ClockReading) {
	if reading.Broker >= m.lastClock.Broker {
		m.lastClock = reading
	}
}

// freezeChanges returns the changes for a checkpoint at position, and starts new layers.
func (m *memtable) freezeChanges(position Position) dirtyState {
	frozen := m.dirty
	for l := range frozen.lists {
		l.frozen, l.active = l.active, nil
		l.maxFrozenKey = l.maxKey
	}
	m.dirty = newDirtyState(position)
	return frozen
}

// dirtyState is the changes that one checkpoint will write.
type dirtyState struct {
	start      Position // of the first change
	lists      map[*list]struct{}
	editCount  int // in the active layers of lists
	records    map[Key]dirtyRecord
	valueBytes int // in records
	// freedBytes estimates the disk space that the checkpoint will make reclaimable.
	freedBytes int64
}

type dirtyRecord struct {
	value []byte // nil if the record is deleted
	isNew bool   // no checkpoint has the key
}

func newDirtyState(start Position) dirtyState {
	return dirtyState{start: start, lists: map[*list]struct{}{}, records: map[Key]dirtyRecord{}}
}

func (d *dirtyState) setRecord(key Key, record dirtyRecord) {
	old, isDirty := d.records[key]
	d.valueBytes += len(record.value) - len(old.value)
	if isDirty {
		record.isNew = old.isNew
	}
	if record.isNew && record.value == nil {
		delete(d.records, key)
	} else {
		d.records[key] = record
	}
}

// estimateMemory returns the bytes that the changes take.
func (d *dirtyState) estimateMemory() int {
	const bytesPerEdit, bytesPerList, bytesPerRecord = 32, 96, 144
	return d.editCount*bytesPerEdit + len(d.lists)*bytesPerList + len(d.records)*bytesPerRecord + d.valueBytes
}
