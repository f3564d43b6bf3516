package store

import (
	"fmt"

	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// opKind values are part of the data format.
type opKind uint8

const (
	opMessage opKind = iota + 1 // identifies the frame that the following opPuts refer to
	opPut                       // sets an entry of a list
	opRemove                    // removes an entry
	opMark                      // changes an entry's mark
	opClear                     // removes the entries from entry.key through lastKey
	opSet                       // sets a keyed record
	opDelete                    // deletes a keyed record
	opClock                     // relates the broker's clock to the wall clock

	// A kind from firstOptionalOp on is followed by one byte string, and a version
	// that does not know the kind skips it. That is how operations gain fields.
	firstOptionalOp opKind = 64
)

// operation is one change. The same value is encoded and applied, both at commit and
// in a replay, so the journal and the memtable cannot diverge.
type operation struct {
	kind     opKind
	isCreate bool // the key of an opSet has no record; an optimisation that is not encoded
	listID   ID
	entry    entry
	lastKey  uint64
	key      Key
	value    []byte
	clock    journal.ClockReading
}

// append encodes op for the frame at framePosition.
func (op *operation) append(dst []byte, framePosition Position) []byte {
	dst = append(dst, byte(op.kind))
	e := &op.entry
	switch op.kind {
	case opMessage:
		return varint.Append(dst, uint64(framePosition-e.position), uint64(e.frameLength), uint64(e.payloadSize), uint64(e.refCount))
	case opPut:
		return varint.Append(dst, uint64(op.listID), e.key, uint64(e.mark), uint64(e.flags))
	case opRemove:
		return varint.Append(dst, uint64(op.listID), e.key)
	case opMark:
		return varint.Append(dst, uint64(op.listID), e.key, uint64(e.mark))
	case opClear:
		return varint.Append(dst, uint64(op.listID), e.key, op.lastKey)
	case opSet:
		return varint.AppendBytes(op.key.append(dst), op.value)
	case opDelete:
		return op.key.append(dst)
	default:
		return op.clock.Append(dst)
	}
}

// decodeOperations calls visit for each operation in frame. The entry of an opPut
// includes the fields of the preceding opMessage.
func decodeOperations(frame journal.Frame, framePosition Position, visit func(*operation)) error {
	r := frame.Operations()
	var op operation
	for e := &op.entry; r.More(); {
		kind := r.Uint()
		if kind >= uint64(firstOptionalOp) {
			r.Bytes()
			continue
		}
		op.kind = opKind(kind)
		switch op.kind {
		case opMessage:
			e.position = framePosition - Position(r.Uint())
			e.frameLength, e.payloadSize = uint32(r.Uint()), uint32(r.Uint())
			e.refCount = uint16(r.Uint())
		case opPut:
			op.listID, e.key = ID(r.Uint()), r.Uint()
			e.mark, e.flags = uint32(r.Uint()), entryFlags(r.Uint())
		case opRemove:
			op.listID, e.key = ID(r.Uint()), r.Uint()
		case opMark:
			op.listID, e.key = ID(r.Uint()), r.Uint()
			e.mark = uint32(r.Uint())
		case opClear:
			op.listID = ID(r.Uint())
			e.key, op.lastKey = r.Uint(), r.Uint()
		case opSet:
			op.key, op.value = decodeKey(&r), r.Bytes()
		case opDelete:
			op.key = decodeKey(&r)
		case opClock:
			op.clock = journal.DecodeClockReading(&r)
		default:
			return fmt.Errorf("the journal record at position %d has the unknown operation %d", framePosition, kind)
		}
		if r.Valid() {
			visit(&op)
		}
	}
	if !r.Valid() {
		return fmt.Errorf("the journal record at position %d has a truncated operation", framePosition)
	}
	return nil
}
