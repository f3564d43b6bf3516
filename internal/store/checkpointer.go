package store

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// checkpointer moves the changes of a memtable into a checkpoint.DB, and restores both
// from the journal (see recovery.go). It has one writer at a time: recovery, or the
// holder of maintenance.mu. Readers hold viewLock for reading.
type checkpointer struct {
	options       checkpoint.Options
	files         *journal.Directory
	memtable      *memtable
	health        *health
	maxDirtyBytes int

	// These are constant once recovery has ended.
	isRecovering bool
	// processStart is where this process began to append. Older transient entries are hidden.
	processStart Position
	// crashPosition is where the journal ended at the last unclean stop.
	crashPosition Position

	// viewLock is held for reading while the checkpoint, or a message that it refers to,
	// is read. The writer locks it to switch to a new checkpoint, after which no reader
	// has a reference to a segment that only the old one needed.
	viewLock sync.RWMutex
	db       atomic.Pointer[checkpoint.DB] // replaced only by a rebuild

	// These belong to the writer.
	frozen           *frozenChanges // nil unless a checkpoint is in progress or has failed
	usage            segmentUsage
	snapshotPosition Position
}

// frozenChanges is what one checkpoint writes.
type frozenChanges struct {
	dirtyState
	manifest checkpoint.Manifest
}

func (c *checkpointer) getDB() *checkpoint.DB { return c.db.Load() }

// getPosition returns the end of the journal prefix that the checkpoint includes.
func (c *checkpointer) getPosition() Position {
	return max(c.getDB().Manifest().Position, journal.FirstPosition)
}

func (c *checkpointer) closeDB() error {
	c.viewLock.Lock()
	defer c.viewLock.Unlock()
	if db := c.getDB(); db != nil {
		return db.Close()
	}
	return nil
}

func (c *checkpointer) compactIfDue() error { return c.getDB().CompactIfDue(&c.viewLock) }

func (c *checkpointer) releaseIdleMemory() {
	if c.viewLock.TryRLock() {
		defer c.viewLock.RUnlock()
		c.getDB().ReleaseIdleMemory()
	}
}

func (c *checkpointer) writeSnapshot() error {
	err := c.getDB().WriteSnapshot(c.files)
	if err == nil {
		c.snapshotPosition = c.getPosition()
	}
	return err
}

// isSnapshotUsable reports whether snapshot and the segments suffice for a rebuild.
func (c *checkpointer) isSnapshotUsable(snapshot checkpoint.Snapshot) bool {
	return snapshot.IsComplete && c.files.ContiguousStart() <= snapshot.Manifest.Position
}

// flagIfRecovered sets flagRecovered on e if it was written before the last crash.
func (c *checkpointer) flagIfRecovered(e entry) entry {
	if e.position < c.crashPosition {
		e.flags |= flagRecovered
	}
	return e
}

// readPage returns the page of l that covers key. After the stored pages, that is an
// empty one without an upper bound. Its entries reuse scratch.
func (c *checkpointer) readPage(l *list, key uint64, scratch []entry) (page, error) {
	i := searchPage(l.pages, key)
	if i == len(l.pages) {
		return page{upperBound: maxListKey}, nil
	}
	ref := l.pages[i]
	p := page{upperBound: ref.upperBound}
	err := c.getDB().ReadPage(checkpoint.PageKey{List: uint64(l.id), UpperBound: ref.upperBound}, ref.checksum, func(value []byte) (err error) {
		p.stored = &checkpoint.StoredValue{Length: len(value), Checksum: ref.checksum}
		p.entries, err = decodePage(slices.Grow(scratch[:0], min(len(value), entriesPerPage)), value, c.processStart)
		return err
	})
	return p, err
}

// adaptPageVisitor returns a visitor of stored pages that decodes each for visit.
func (c *checkpointer) adaptPageVisitor(visit func(ID, pageRef, []entry)) func(checkpoint.Page) error {
	var entries []entry
	return func(p checkpoint.Page) (err error) {
		entries, err = decodePage(entries[:0], p.Value, c.processStart)
		if err == nil {
			visit(ID(p.Key.List), pageRef{p.Key.UpperBound, p.Checksum}, entries)
		}
		return err
	}
}

// freezeChanges starts a checkpoint at position, which is the end of the journal. The
// memtable's lock is held.
func (c *checkpointer) freezeChanges(position Position, reading journal.ClockReading, isShutdown bool) {
	c.frozen = &frozenChanges{c.memtable.freezeChanges(position), checkpoint.Manifest{
		Position:        position,
		IsCleanShutdown: isShutdown,
		CrashPosition:   c.crashPosition,
		Salt:            c.files.Salt(),
		Clock:           reading,
		DamagedSegments: c.files.DamagedSegments(checkpoint.MaxDamagedSegments),
	}}
}

// writeFrozenChanges completes the checkpoint that freezeChanges started. After a
// failure it may be called again.
func (c *checkpointer) writeFrozenChanges() error {
	w, err := c.getDB().Begin()
	if err != nil {
		return err
	}
	defer w.Close()

	// In key order, so that a table spans few keys and adjacent keys are read together.
	compareKeys := func(a, b Key) int { return a.toRecordKey().Compare(b.toRecordKey()) }
	for _, key := range slices.SortedFunc(maps.Keys(c.frozen.records), compareKeys) {
		if err := w.SetRecord(key.toRecordKey(), c.frozen.records[key].value); err != nil {
			return err
		}
	}
	updates := make([]listUpdate, 0, len(c.frozen.lists))
	for l := range c.frozen.lists {
		updates = append(updates, listUpdate{list: l})
	}
	slices.SortFunc(updates, func(a, b listUpdate) int { return cmp.Compare(a.list.id, b.list.id) })
	pages := pageWriter{checkpointer: c, writer: w, usageDelta: newSegmentUsage(c.files)}
	for i := range updates {
		if err := pages.writeList(&updates[i]); err != nil {
			return err
		}
	}

	return w.Commit(c.frozen.manifest, &c.viewLock, func() {
		c.memtable.Lock()
		defer c.memtable.Unlock()
		for i := range updates {
			updates[i].apply(c.isRecovering)
			c.memtable.removeIfUnused(updates[i].list)
			c.memtable.packList(updates[i].list)
		}
		for start, delta := range pages.usageDelta.liveBytes {
			c.usage.liveBytes[start] += delta
		}
		c.frozen = nil
	})
}

// segmentUsage estimates how many bytes of each segment the checkpoint refers to.
type segmentUsage struct {
	files *journal.Directory
	// liveBytes is keyed by a segment's Start. Entries in a missing segment count under zero.
	liveBytes   map[Position]int64
	lastSegment journal.Range // consecutive entries are mostly in one segment
}

func newSegmentUsage(files *journal.Directory) segmentUsage {
	return segmentUsage{files: files, liveBytes: map[Position]int64{}}
}

// listUpdate is how a checkpoint changes a list.
type listUpdate struct {
	list       *list
	pages      []pageRef
	countDelta messageCounts
}

// countEntries adds entries to the list's counts and to usage. sign is +1 or -1.
func (u *listUpdate) countEntries(entries []entry, sign int64, usage *segmentUsage) {
	for i := range entries {
		e := &entries[i]
		u.countDelta.add(sign, e.payloadSize)
		if usage.lastSegment.Compare(e.position) != 0 {
			usage.lastSegment, _ = usage.files.FindSegment(e.position)
		}
		usage.liveBytes[usage.lastSegment.Start] += sign * e.estimateLiveBytes()
	}
}

// apply switches the list to its new pages. After recovery, owners keep the counts.
func (u *listUpdate) apply(isRecovering bool) {
	l := u.list
	l.pages, l.frozen = u.pages, nil
	l.maxPageKey = l.maxFrozenKey
	if isRecovering {
		l.unloaded.count += u.countDelta.count
		l.unloaded.bytes += u.countDelta.bytes
	}
}

// pageWriter merges the frozen edits of lists into their pages. It needs no lock, since
// only checkpoints change the frozen layer and the pages of a list.
type pageWriter struct {
	checkpointer *checkpointer
	writer       *checkpoint.Writer
	usageDelta   segmentUsage

	// Scratch memory.
	oldEntries, mergedEntries []entry
	encodedPage               []byte
}

// writeList rewrites the pages that the frozen edits of update.list touch.
func (w *pageWriter) writeList(update *listUpdate) error {
	l, remaining := update.list, update.list.pages
	for key, hasEdit := l.frozen.findNextKey(0); hasEdit; {
		p, err := w.checkpointer.readPage(l, key, w.oldEntries)
		if err != nil {
			return err
		}
		if p.entries != nil {
			w.oldEntries = p.entries
		}
		i := searchPage(remaining, key)
		update.pages = append(update.pages, remaining[:i]...)
		remaining = remaining[min(i+1, len(remaining)):]
		update.countEntries(p.entries, -1, &w.usageDelta)
		if err := w.replacePage(update, p, key); err != nil {
			return err
		}
		if p.upperBound == maxListKey {
			break
		}
		key, hasEdit = l.frozen.findNextKey(p.upperBound + 1)
	}
	update.pages = append(update.pages, remaining...)
	return nil
}

// replacePage writes as many pages as old needs with its edits, the first of which is at
// key. It merges a few edits at a time, since one page may receive all of them.
func (w *pageWriter) replacePage(update *listUpdate, old page, key uint64) error {
	frozen, merged := update.list.frozen, w.mergedEntries[:0]
	for {
		keys, count := frozen.limitRange(keyRange{key, old.upperBound}), len(old.entries)
		if keys.last < old.upperBound {
			count = searchKey(old.entries, keys.last+1)
		}
		merged = frozen.appendMerged(merged, old.entries[:count], keys)
		old.entries = old.entries[count:]
		for len(merged) > maxEntriesPerPage {
			if err := w.writePage(update, page{upperBound: merged[entriesPerPage-1].key, entries: merged[:entriesPerPage]}); err != nil {
				return err
			}
			merged = slices.Delete(merged, 0, entriesPerPage)
		}
		w.mergedEntries = merged
		if keys.last == old.upperBound {
			return w.writePage(update, page{old.upperBound, merged, old.stored})
		}
		key = keys.last + 1
	}
}

// writePage stores p, or deletes it if it has no entries.
func (w *pageWriter) writePage(update *listUpdate, p page) error {
	key := checkpoint.PageKey{List: uint64(update.list.id), UpperBound: p.upperBound}
	if len(p.entries) == 0 {
		_, err := w.writer.SetPage(key, nil, p.stored)
		return err
	}
	w.encodedPage = appendPage(w.encodedPage[:0], p.entries)
	checksum, err := w.writer.SetPage(key, w.encodedPage, p.stored)
	update.countEntries(p.entries, +1, &w.usageDelta)
	update.pages = append(update.pages, pageRef{p.upperBound, checksum})
	return err
}
