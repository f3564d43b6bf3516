package store

import (
	"math"
	"slices"
	"sort"
)

// entry is a list's reference to a message in the journal.
type entry struct {
	key         uint64
	position    Position // of the message's frame
	frameLength uint32
	payloadSize uint32
	mark        uint32 // see Item.Mark
	refCount    uint16 // how many entries the frame was written for
	flags       entryFlags
}

type entryFlags uint8

const (
	// These are part of the data format.
	flagTransient entryFlags = 1 << iota // the entry is discarded at the next start
	flagRecovered                        // the entry was queued when the broker crashed

	// These occur only in edits, where they modify the entry in an older layer.
	flagRemoved
	flagMarkOnly
)

const maxListKey = math.MaxUint64

// estimateLiveBytes returns the entry's share of its record. The sum for a segment is
// about its live bytes, and is zero only if no entry refers to it. The share includes
// half of the most that the operations can take: a segment of relocated messages must
// never look half empty, or it would be relocated again and again.
func (e *entry) estimateLiveBytes() int64 {
	const bytesPerMessage, bytesPerPut = 20, 15
	return (int64(e.frameLength)+bytesPerMessage)/int64(max(e.refCount, 1)) + bytesPerPut
}

// keyRange is the keys from first through last.
type keyRange struct{ first, last uint64 }

func (r keyRange) contains(key uint64) bool { return r.first <= key && key <= r.last }

// edits is a layer of changes over the older state of a list: the ranges that were
// cleared, and after them changes by key. Those are sorted and split into short
// chunks, so that both appending and inserting are cheap.
type edits struct {
	cleared []keyRange
	chunks  [][]entry // none is empty
}

const editChunkLength = 128

// seekKey returns the indexes of the first change at or after key.
func (ed *edits) seekKey(key uint64) (chunkIndex, index int) {
	n := len(ed.chunks)
	switch {
	case n == 0 || key <= ed.chunks[0][0].key: // acknowledgements mostly arrive in order
		return 0, 0
	case key > getLastKey(ed.chunks[n-1]):
		return n, 0
	}
	chunkIndex = sort.Search(n, func(c int) bool { return getLastKey(ed.chunks[c]) >= key })
	return chunkIndex, searchKey(ed.chunks[chunkIndex], key)
}

func getLastKey(entries []entry) uint64 { return entries[len(entries)-1].key }

// searchKey returns how many of the sorted entries come before key.
func searchKey(entries []entry, key uint64) int {
	return sort.Search(len(entries), func(i int) bool { return entries[i].key >= key })
}

func (ed *edits) findEntry(key uint64) *entry {
	c, i := ed.seekKey(key)
	if c < len(ed.chunks) && ed.chunks[c][i].key == key {
		return &ed.chunks[c][i]
	}
	return nil
}

// setEntry stores a change. It returns 1 if the key is new to the layer, and otherwise 0.
func (ed *edits) setEntry(e entry) (addedCount int) {
	c, i := ed.seekKey(e.key)
	switch n := len(ed.chunks); {
	case c < n && ed.chunks[c][i].key == e.key:
		ed.chunks[c][i] = e
		return 0
	case n == 0:
		ed.chunks = append(ed.chunks, []entry{e})
	case c == n && len(ed.chunks[n-1]) >= editChunkLength:
		ed.chunks = append(ed.chunks, append(make([]entry, 0, editChunkLength), e))
	case c == n:
		ed.chunks[n-1] = append(ed.chunks[n-1], e)
	default:
		chunk := slices.Insert(ed.chunks[c], i, e)
		if len(chunk) >= 2*editChunkLength {
			ed.chunks = slices.Insert(ed.chunks, c+1, slices.Clone(chunk[editChunkLength:]))
			chunk = chunk[:editChunkLength]
		}
		ed.chunks[c] = chunk
	}
	return 1
}

// deleteRange deletes the changes to keys.
func (ed *edits) deleteRange(keys keyRange) (deletedCount int) {
	for c, i := ed.seekKey(keys.first); c < len(ed.chunks); i = 0 {
		chunk, end := ed.chunks[c], i
		for end < len(chunk) && chunk[end].key <= keys.last {
			end++
		}
		deletedCount += end - i
		ed.chunks[c] = deleteElements(chunk, i, end)
		if len(ed.chunks[c]) == 0 {
			ed.chunks[c] = nil
			ed.chunks = deleteElements(ed.chunks, c, c+1)
		} else {
			c++
		}
		if end < len(chunk) {
			break
		}
	}
	return deletedCount
}

// deleteElements is slices.Delete, but moves nothing when it deletes a prefix.
func deleteElements[T any](s []T, i, j int) []T {
	if i == 0 {
		return s[j:]
	}
	return slices.Delete(s, i, j)
}

// findNextKey returns the first key at or after start that the layer changes.
func (ed *edits) findNextKey(start uint64) (key uint64, ok bool) {
	if c, i := ed.seekKey(start); c < len(ed.chunks) {
		key, ok = ed.chunks[c][i].key, true
	}
	for _, cleared := range ed.cleared {
		first := max(cleared.first, start)
		if cleared.last >= start && (!ok || first < key) {
			key, ok = first, true
		}
	}
	return key, ok
}

// limitRange shortens keys to at most two chunks of changes. ed may be nil.
func (ed *edits) limitRange(keys keyRange) keyRange {
	if ed != nil {
		if c, _ := ed.seekKey(keys.first); c+2 < len(ed.chunks) {
			keys.last = min(keys.last, getLastKey(ed.chunks[c+1]))
		}
	}
	return keys
}

func (ed *edits) isCleared(key uint64) bool {
	return slices.ContainsFunc(ed.cleared, func(cleared keyRange) bool { return cleared.contains(key) })
}

// appendMerged appends to dst the sorted entries of older, with the layer's changes to
// keys applied. ed may be nil.
func (ed *edits) appendMerged(dst, older []entry, keys keyRange) []entry {
	if ed == nil {
		return append(dst, older...)
	}
	// copyOlder consumes older[0], and appends it to dst unless it was cleared.
	copyOlder := func() (isCopied bool) {
		isCopied = !ed.isCleared(older[0].key)
		if isCopied {
			dst = append(dst, older[0])
		}
		older = older[1:]
		return isCopied
	}
	c, i := ed.seekKey(keys.first)
	for ; c < len(ed.chunks) && ed.chunks[c][i].key <= keys.last; c, i = c+1, 0 {
		for _, edit := range ed.chunks[c][i:] {
			if edit.key > keys.last {
				break
			}
			for len(older) > 0 && older[0].key < edit.key {
				copyOlder()
			}
			hasOlder := len(older) > 0 && older[0].key == edit.key && copyOlder()
			if edit.flags&flagMarkOnly != 0 {
				if hasOlder {
					dst[len(dst)-1].mark = edit.mark
				}
				continue
			}
			if hasOlder {
				dst = dst[:len(dst)-1]
			}
			if edit.flags&flagRemoved == 0 {
				dst = append(dst, edit)
			}
		}
	}
	for len(older) > 0 {
		copyOlder()
	}
	return dst
}
