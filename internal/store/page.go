package store

import (
	"fmt"
	"sort"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// entriesPerPage encode to about 1 KB. A page is split above maxEntriesPerPage, which
// leaves capacity for more inserts in both parts.
const (
	entriesPerPage    = 256
	maxEntriesPerPage = entriesPerPage + entriesPerPage/2
)

// page is consecutive entries of a list in the checkpoint. It holds the keys above the
// previous page's upperBound, through its own.
type page struct {
	upperBound uint64
	entries    []entry
	stored     *checkpoint.StoredValue // nil if the checkpoint does not have the page yet
}

// pageRef is what a list keeps in memory of a page.
type pageRef struct {
	upperBound uint64
	checksum   uint32
}

// searchPage returns how many of pages come before the one for key.
func searchPage(pages []pageRef, key uint64) int {
	return sort.Search(len(pages), func(i int) bool { return pages[i].upperBound >= key })
}

// An entry is encoded as a header byte, and then only the fields that the previous
// entry does not predict. A steady stream costs one byte per message.
const (
	storedFlags = flagTransient | flagRecovered

	hasKeyDelta      = 1 << 2
	hasPositionDelta = 1 << 3
	hasLengths       = 1 << 4
	hasRefCount      = 1 << 5
	hasMark          = 1 << 6
)

func appendPage(dst []byte, entries []entry) []byte {
	var previous entry
	var previousDelta int64
	for _, e := range entries {
		headerIndex := len(dst)
		dst = append(dst, byte(e.flags&storedFlags))
		appendField := func(bit byte, isNeeded bool, values ...uint64) {
			if isNeeded {
				dst = varint.Append(dst, values...)
				dst[headerIndex] |= bit
			}
		}
		delta := int64(e.position - previous.position)
		appendField(hasKeyDelta, e.key != previous.key+1, e.key-previous.key)
		appendField(hasPositionDelta, delta != previousDelta, uint64(delta<<1^delta>>63))
		appendField(hasLengths, e.frameLength != previous.frameLength || e.payloadSize != previous.payloadSize,
			uint64(e.frameLength), uint64(e.frameLength-e.payloadSize))
		appendField(hasRefCount, e.refCount != previous.refCount, uint64(e.refCount))
		appendField(hasMark, e.mark != previous.mark, uint64(e.mark))
		previous, previousDelta = e, delta
	}
	return dst
}

// decodePage appends the entries in data to dst. It omits the transient entries before
// processStart, which an earlier process wrote.
func decodePage(dst []entry, data []byte, processStart Position) ([]entry, error) {
	var e entry
	var delta int64
	r := varint.NewReader(data)
	for r.More() {
		header := r.Uint()
		e.flags = entryFlags(header) & storedFlags
		e.key++
		if header&hasKeyDelta != 0 {
			e.key += r.Uint() - 1
		}
		if header&hasPositionDelta != 0 {
			zigzag := r.Uint()
			delta = int64(zigzag>>1) ^ -int64(zigzag&1)
		}
		e.position += Position(delta)
		if header&hasLengths != 0 {
			e.frameLength = uint32(r.Uint())
			e.payloadSize = e.frameLength - uint32(r.Uint())
		}
		if header&hasRefCount != 0 {
			e.refCount = uint16(r.Uint())
		}
		if header&hasMark != 0 {
			e.mark = uint32(r.Uint())
		}
		if !e.isExpiredTransient(processStart) {
			dst = append(dst, e)
		}
	}
	if !r.Valid() {
		return nil, fmt.Errorf("a page of %d bytes is truncated after key %d", len(data), e.key)
	}
	return dst, nil
}

// isExpiredTransient reports whether e ended with a process before processStart.
func (e *entry) isExpiredTransient(processStart Position) bool {
	return e.flags&flagTransient != 0 && e.position < processStart
}
