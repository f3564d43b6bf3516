package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// reclaimSpace deletes the segments that the checkpoint no longer refers to, and
// relocates the few live messages that pin others. m.mu is held.
func (m *maintenance) reclaimSpace() error {
	for m.backupCount == 0 {
		unused, sparse := m.selectSegments()
		if err := m.deleteSegments(unused); err != nil {
			return err
		}
		relocatedBytes, err := m.relocateSegments(sparse)
		if err != nil || relocatedBytes == 0 {
			return err
		}
		if err := m.writeCheckpoint(false); err != nil {
			return err
		}
	}
	return nil
}

// toleratedGarbageSegments of garbage are not reclaimed unless disk space is low, so that
// the messages of a consumer that lags a little are not copied.
const toleratedGarbageSegments = 2

// selectSegments returns the full segments that nothing refers to. It also returns the
// sparsest of the others, as many as bring their garbage below their live bytes.
func (m *maintenance) selectSegments() (unused, sparse []journal.Range) {
	c := &m.store.checkpointer
	liveBytes := c.usage.liveBytes
	var totalLive, totalGarbage int64
	segments := c.files.Segments()
	for _, segment := range segments[:max(len(segments)-1, 0)] {
		switch live := min(liveBytes[segment.Start], segment.Size()); {
		case segment.End > c.getPosition():
		case liveBytes[segment.Start] == 0:
			unused = append(unused, segment)
		default:
			totalLive += live
			totalGarbage += segment.Size() - live
			if live < segment.Size()/2 && !m.relocatedSegments[segment.Start] {
				sparse = append(sparse, segment)
			}
		}
	}
	slices.SortFunc(sparse, func(a, b journal.Range) int { return cmp.Compare(liveBytes[a.Start], liveBytes[b.Start]) })
	if !m.store.disk.isSpaceLow.Load() {
		totalGarbage -= toleratedGarbageSegments * m.segmentSize
	}
	count := 0
	for ; count < len(sparse) && totalGarbage > totalLive; count++ {
		totalGarbage -= sparse[count].Size() - liveBytes[sparse[count].Start]
	}
	return unused, sparse[:count]
}

// deleteSegments deletes those of unused that the snapshot includes. It first renews the
// snapshot if that frees more than it writes, so flash wear is proportional to the
// traffic and not to the size of the store.
func (m *maintenance) deleteSegments(unused []journal.Range) error {
	c := &m.store.checkpointer
	isNeededForRebuild := func(segment journal.Range) bool { return segment.End > c.snapshotPosition }
	var retainedBytes int64
	for _, segment := range unused {
		if isNeededForRebuild(segment) {
			retainedBytes += segment.Size()
		}
	}
	var snapshotErr error // deleting the other segments may free the space for a retry
	if retainedBytes > c.getDB().Size() {
		snapshotErr = c.writeSnapshot()
	}
	for _, segment := range unused {
		if isNeededForRebuild(segment) {
			continue
		}
		if err := c.files.RemoveSegment(segment); err != nil {
			return err
		}
		delete(c.usage.liveBytes, segment.Start)
		delete(m.relocatedSegments, segment.Start)
	}
	return snapshotErr
}

// relocateSegments relocates the first of segments. It stops after about one segment of
// copies, which take additional space until a checkpoint releases the originals.
func (m *maintenance) relocateSegments(segments []journal.Range) (relocatedBytes int64, err error) {
	s := m.store
	for _, segment := range segments {
		liveBytes := s.checkpointer.usage.liveBytes[segment.Start]
		if s.disk.ensureSpace(liveBytes+checkpoint.HeadroomBytes) != nil {
			break // consumers must free space first
		}
		r := relocator{store: s, pages: map[ID]cachedPage{}}
		if err := r.relocateLiveMessages(segment); err != nil {
			return 0, err
		}
		m.relocatedSegments[segment.Start] = true
		relocatedBytes += liveBytes
		s.memtable.Lock()
		isCheckpointDue := m.isCheckpointDue()
		s.memtable.Unlock()
		if isCheckpointDue || relocatedBytes >= m.segmentSize {
			break
		}
	}
	return relocatedBytes, nil
}

// relocator appends the live messages of one segment to the journal again.
type relocator struct {
	store *Store
	pages map[ID]cachedPage // the last page that was read of each list
	puts  []change
	tx    Tx
}

// cachedPage is a page that is known to cover the keys from firstKey on.
type cachedPage struct {
	page
	firstKey uint64
}

const maxCachedPages = 64

// relocateLiveMessages finds the lists that may refer to each message in the record
// that added it.
func (r *relocator) relocateLiveMessages(segment journal.Range) error {
	files := r.store.files
	damaged, err := files.ScanSegment(segment, segment.Start, r.relocateRecord)
	if err != nil || len(damaged) == 0 {
		return err
	}
	return files.WithScanner(segment, func(sc *journal.Scanner) error { return r.relocateByPages(sc, segment) })
}

func (r *relocator) relocateRecord(sc *journal.Scanner, frame journal.Frame, position Position) error {
	if frame.Kind() != journal.FrameOperations {
		return nil
	}
	r.puts = r.puts[:0]
	err := decodeOperations(frame, position, func(op *operation) {
		if op.kind == opPut {
			r.puts = append(r.puts, change{operation: *op})
		}
	})
	for remaining := r.puts; len(remaining) > 0 && err == nil; {
		count := 1
		for count < len(remaining) && remaining[count].entry.position == remaining[0].entry.position {
			count++
		}
		err = r.relocateMessage(sc, remaining[:count])
		remaining = remaining[count:]
	}
	return err
}

// relocateByPages scans all pages, for the messages whose records are damaged.
func (r *relocator) relocateByPages(sc *journal.Scanner, segment journal.Range) error {
	c := &r.store.checkpointer
	puts := map[Position][]change{}
	err := c.getDB().ScanPages(c.adaptPageVisitor(func(id ID, _ pageRef, entries []entry) {
		for _, e := range entries {
			if segment.Compare(e.position) == 0 {
				puts[e.position] = append(puts[e.position], change{operation: operation{listID: id, entry: e}})
			}
		}
	}))
	for _, position := range slices.Sorted(maps.Keys(puts)) {
		if err == nil {
			err = r.relocateMessage(sc, puts[position])
		}
	}
	return err
}

// relocateMessage copies one message for those of its puts whose entries still exist.
func (r *relocator) relocateMessage(sc *journal.Scanner, puts []change) error {
	s, oldPosition := r.store, puts[0].entry.position
	checkpointed := puts[:0]
	for _, put := range puts {
		found, err := r.resolvePut(&put)
		if err != nil {
			return err
		}
		if found {
			checkpointed = append(checkpointed, put)
		}
	}
	if len(checkpointed) == 0 {
		return nil
	}
	var m message.Message
	frame, err := sc.ReadFrame(oldPosition)
	if err != nil && !errors.Is(err, journal.ErrInvalidFrame) {
		return err
	}
	if err != nil || m.Decode(frame.Body()) != nil {
		return nil // the reader of the list will report the loss
	}

	s.memtable.Lock()
	r.tx.Publish(&m)
	for _, put := range checkpointed {
		var current [1]entry
		l, key := s.memtable.attachList(put.list), put.entry.key
		for _, e := range l.active.appendMerged(current[:0], []entry{put.entry}, keyRange{key, key}) {
			if e.position == oldPosition {
				r.tx.addPut(l, s.checkpointer.flagIfRecovered(e), nil)
			}
		}
	}
	if len(r.tx.changes) > 0 {
		s.appendTx(&r.tx)
	}
	end, isFlushDue := s.journal.End(), s.journal.PendingBytes() >= journal.FlushBytes
	s.memtable.Unlock()
	r.tx.reset()
	if isFlushDue {
		return s.Sync(end)
	}
	return nil
}

// resolvePut reports whether the checkpoint still has the entry of put. If so, it sets
// put.list, and put.entry to the checkpoint's version.
func (r *relocator) resolvePut(put *change) (found bool, err error) {
	s, key := r.store, put.entry.key
	s.memtable.Lock()
	put.list = s.memtable.findList(put.listID)
	s.memtable.Unlock()
	if put.list == nil || len(put.list.pages) == 0 {
		return false, nil
	}
	p, isCached := r.pages[put.listID]
	if !isCached || key < p.firstKey || key > p.upperBound {
		p.firstKey = key
		if p.page, err = s.checkpointer.readPage(put.list, key, nil); err != nil {
			return false, err
		}
		if len(r.pages) >= maxCachedPages {
			clear(r.pages)
		}
		r.pages[put.listID] = p
	}
	i := searchKey(p.entries, key)
	if i == len(p.entries) || p.entries[i].key != key || p.entries[i].position != put.entry.position {
		return false, nil
	}
	put.entry = p.entries[i]
	return true, nil
}
