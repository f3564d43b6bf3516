package store

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

const (
	// maxReadBytes of messages are enough for one batch.
	maxReadBytes = 256 << 10
	// maxReadGapBytes of other frames between two messages are cheaper to read than to skip.
	maxReadGapBytes = 2 << 10
)

// loadedEntry is an entry with its message, which is nil if it is damaged.
type loadedEntry struct {
	entry
	message *message.Shared
}

// findMessage returns the message with key in batch, or nil.
func findMessage(batch []loadedEntry, key uint64) *message.Shared {
	i, found := slices.BinarySearchFunc(batch, key, func(loaded loadedEntry, key uint64) int { return cmp.Compare(loaded.key, key) })
	if !found {
		return nil
	}
	return batch[i].message
}

func releaseBatch(batch []loadedEntry) {
	for _, loaded := range batch {
		if loaded.message != nil {
			loaded.message.Release()
		}
	}
}

// limitBatch returns the prefix of entries that fits maxCount and maxBytes, and at least one.
func limitBatch(entries []entry, maxCount, maxBytes int) []entry {
	totalBytes := 0
	for i, e := range entries {
		totalBytes += int(e.frameLength)
		if i > 0 && (i == maxCount || totalBytes > maxBytes) {
			return entries[:i]
		}
	}
	return entries
}

// readBatch loads the first messages of l within keys, and returns the last key that
// the batch covers. The batch is empty only if l has no entry within keys.
func (s *Store) readBatch(l *list, keys keyRange, maxCount, maxBytes int) ([]loadedEntry, uint64, error) {
	s.checkpointer.viewLock.RLock()
	defer s.checkpointer.viewLock.RUnlock()
	for {
		entries, covered, err := s.readEntries(l, keys)
		if err != nil {
			return nil, 0, err
		}
		if len(entries) == 0 && covered.last < keys.last {
			keys.first = covered.last + 1
			continue
		}
		if limited := limitBatch(entries, maxCount, maxBytes); len(limited) < len(entries) {
			entries, covered.last = limited, getLastKey(limited)
		}
		batch, err := s.readMessages(entries)
		return batch, covered.last, err
	}
}

// readEntries merges the layers of l, and returns all its entries in covered, which is
// a prefix of keys. It reads at most one page. The view lock is held for reading.
func (s *Store) readEntries(l *list, keys keyRange) (entries []entry, covered keyRange, err error) {
	s.memtable.Lock()
	mayBeInPage := len(l.pages) > 0 && keys.first <= l.maxPageKey
	s.memtable.Unlock()
	if mayBeInPage {
		p, err := s.checkpointer.readPage(l, keys.first, nil)
		if err != nil {
			s.maintenance.sendSignal() // it rebuilds the checkpoint, if that is the cause
			return nil, keys, err
		}
		entries, keys.last = p.entries, min(keys.last, p.upperBound)
	}
	s.memtable.Lock()
	defer s.memtable.Unlock()
	covered = l.active.limitRange(l.frozen.limitRange(keys))
	entries = entries[searchKey(entries, covered.first):]
	if covered.last != maxListKey {
		entries = entries[:searchKey(entries, covered.last+1)]
	}
	for _, layer := range [...]*edits{l.frozen, l.active} {
		if layer != nil {
			entries = layer.appendMerged(make([]entry, 0, len(entries)), entries, covered)
		}
	}
	return entries, covered, nil
}

var readBufferPool = sync.Pool{New: func() any { return new([]byte) }}

// readMessages loads the messages of entries, with one read for adjacent ones. The view
// lock is held for reading, which keeps their segments from being deleted.
func (s *Store) readMessages(entries []entry) ([]loadedEntry, error) {
	buffer := readBufferPool.Get().(*[]byte)
	defer readBufferPool.Put(buffer)
	r := frameReader{files: s.files, journal: s.journal, buffer: buffer}
	defer r.closeSegment()

	batch := make([]loadedEntry, 0, len(entries))
	for len(entries) > 0 {
		if m := s.largeMessages.findMessage(entries[0]); m != nil {
			batch = append(batch, loadedEntry{s.checkpointer.flagIfRecovered(entries[0]), m})
			entries = entries[1:]
			continue
		}
		start := entries[0].position
		count, err := r.readAdjacent(entries)
		if err != nil {
			releaseBatch(batch)
			return nil, err
		}
		for _, e := range entries[:count] {
			loaded := loadedEntry{entry: s.checkpointer.flagIfRecovered(e)}
			var m message.Message
			frame := journal.Frame((*buffer)[e.position-start:][:e.frameLength])
			if s.files.Salt().IsValid(frame, e.position) && m.Decode(frame.Body()) == nil {
				loaded.message = s.largeMessages.shareMessage(e, &m)
			}
			batch = append(batch, loaded)
		}
		entries = entries[count:]
	}
	return batch, nil
}

// frameReader reads message frames, and keeps the last segment that it used open.
type frameReader struct {
	files   *journal.Directory
	journal *journal.Writer
	buffer  *[]byte

	file         File
	segmentStart Position
}

func (r *frameReader) closeSegment() {
	if r.file != nil {
		_ = r.file.Close() // only read
		r.file = nil
	}
}

func (r *frameReader) resizeBuffer(size Position) []byte {
	*r.buffer = slices.Grow((*r.buffer)[:0], int(size))[:size]
	return *r.buffer
}

// readAdjacent fills the buffer with the frames of entries[:count]. Bytes that are
// permanently missing read as zeros, which fail their checksum. An error is temporary.
func (r *frameReader) readAdjacent(entries []entry) (count int, err error) {
	start := entries[0].position
	end := start + Position(entries[0].frameLength)
	segment, isInSegment := r.files.FindSegment(start)
	if !isInSegment {
		buffer := r.resizeBuffer(end - start)
		if r.journal.ReadBuffered(buffer, start) {
			return 1, nil
		}
		segment, isInSegment = r.files.FindSegment(start) // a flush may just have completed
		if !isInSegment {
			clear(buffer)
			return 1, nil
		}
	}
	for count = 1; count < len(entries); count++ {
		e := entries[count]
		if e.position < end || e.position > end+maxReadGapBytes || e.position >= segment.End {
			break
		}
		end = e.position + Position(e.frameLength)
	}
	buffer := r.resizeBuffer(end - start)

	if r.file == nil || r.segmentStart != segment.Start {
		r.closeSegment()
		r.segmentStart = segment.Start
		r.file, err = r.files.OpenFile(r.files.SegmentName(segment))
	}
	bytesRead := 0
	if err == nil {
		bytesRead, err = r.file.ReadAt(buffer, int64(start-segment.Start))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, os.ErrNotExist) {
		clear(buffer[bytesRead:])
		err = nil
	}
	return count, err
}
