package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// recoveryResult is what recoverStore found.
type recoveryResult struct {
	end              Position // of the journal
	wasCleanShutdown bool
}

// recoverStore brings the memtable and the checkpoint to the end of the journal. It
// starts from the checkpoint if that is intact, and otherwise from the snapshot.
func (c *checkpointer) recoverStore(segmentSize int64, isFromBackup bool) (result recoveryResult, err error) {
	c.isRecovering, c.processStart = true, journal.MaxPosition
	snapshot, err := checkpoint.VerifySnapshot(c.files)
	if err != nil {
		return result, err
	}
	c.snapshotPosition = snapshot.Manifest.Position
	if !snapshot.IsComplete && len(c.files.Segments()) > 0 {
		c.health.reportDamage(c.files.FileName(journal.SnapshotSuffix), "the snapshot is missing or fails its checksum, and is written again")
	}

	err = c.openOnDisk(isFromBackup)
	if err == nil {
		result, err = c.recoverJournal(segmentSize)
	}
	if vfs.IsNoSpace(err) && snapshot.IsComplete && !isFromBackup {
		c.options.Logger.Warn().Err(err).Msg("the checkpoint is kept in memory until the disk has free space")
		err = errors.Join(c.closeDB(), c.restoreSnapshot(checkpoint.OpenInMemory))
		if err == nil {
			result, err = c.recoverJournal(segmentSize)
		}
	}
	if err != nil {
		return result, err
	}
	c.isRecovering, c.processStart = false, result.end

	if c.usage.liveBytes[0] != 0 {
		c.health.reportMissingMessages()
	}
	if c.health.hasDamage() || !c.isSnapshotUsable(snapshot) {
		if err := c.writeSnapshot(); err != nil && !vfs.IsNoSpace(err) {
			return result, err
		}
	}
	return result, c.loadIDCeiling()
}

// openOnDisk loads the checkpoint, or replaces a damaged one by the snapshot.
func (c *checkpointer) openOnDisk(isFromBackup bool) error {
	if err := checkpoint.FinishCompaction(c.options); err != nil {
		return err
	}
	if err := c.options.EnsureSpace(checkpoint.HeadroomBytes); err != nil {
		return err
	}
	if !isFromBackup {
		db, cause := checkpoint.Open(c.options)
		if cause == nil {
			c.db.Store(db)
			cause = c.loadCheckpoint()
		}
		if cause == nil || vfs.IsEnvironmental(cause) {
			return cause
		}
		_ = c.closeDB() // its contents are discarded
		if err := c.quarantineCheckpoint(cause); err != nil {
			return err
		}
	}
	return c.restoreSnapshot(checkpoint.Open)
}

func (c *checkpointer) quarantineCheckpoint(cause error) error {
	name, err := checkpoint.Quarantine(c.options.DataDir)
	c.health.reportDamage(checkpoint.DirectoryName, fmt.Sprintf("%v; the directory is renamed to %s and rebuilt from the journal", cause, name))
	return err
}

// recoverJournal replays the journal after the checkpoint, and writes a new checkpoint.
// That one lacks IsCleanShutdown, so the next start can detect a crash.
func (c *checkpointer) recoverJournal(segmentSize int64) (result recoveryResult, err error) {
	manifest, watermark := c.getDB().Manifest(), c.files.ReadWatermark()
	result.end, err = c.files.Recover(max(c.getPosition(), watermark.Durable), segmentSize, c.options.Logger)
	if err != nil {
		return result, err
	}
	if err := c.replayJournal(result.end); err != nil {
		return result, err
	}
	result.wasCleanShutdown = manifest.IsCleanShutdown && manifest.Position == result.end
	if !result.wasCleanShutdown {
		c.crashPosition = result.end
	}
	c.memtable.advanceClock(watermark.Clock)
	return result, c.writeReplayedChanges(result.end)
}

// replayJournal applies the records from the checkpoint up to end. It writes
// intermediate checkpoints, so that memory stays bounded.
func (c *checkpointer) replayJournal(end Position) error {
	return c.files.Replay(journal.Range{Start: c.getPosition(), End: end}, func(frame journal.Frame, position Position) error {
		if err := decodeOperations(frame, position, c.replayOperation); err != nil {
			return err
		}
		if c.memtable.dirty.estimateMemory() < 2*c.maxDirtyBytes {
			return nil
		}
		return c.writeReplayedChanges(position + Position(len(frame)))
	})
}

func (c *checkpointer) replayOperation(op *operation) {
	m := c.memtable
	switch {
	case op.kind == opMessage, op.kind == opClock, op.kind == opSet, op.kind == opDelete:
		m.applyOperation(op, nil)
	case op.kind != opPut || !op.entry.isExpiredTransient(c.processStart):
		m.applyOperation(op, m.getOrCreateList(op.listID))
		m.nextID = max(m.nextID, op.listID+1)
	}
}

func (c *checkpointer) writeReplayedChanges(position Position) error {
	c.freezeChanges(position, c.memtable.lastClock, false)
	if err := c.writeFrozenChanges(); err != nil {
		return err
	}
	return c.compactIfDue()
}

// loadCheckpoint reads the whole checkpoint, both to verify it and to count what each
// list and each segment holds.
func (c *checkpointer) loadCheckpoint() error {
	manifest := c.getDB().Manifest()
	c.memtable.reset(c.getPosition())
	c.usage, c.frozen = newSegmentUsage(c.files), nil
	if manifest.Position == 0 {
		if len(c.files.Segments()) == 0 && c.snapshotPosition <= journal.FirstPosition {
			return nil // a new store
		}
		return errors.New("there is no checkpoint")
	}
	c.files.AdoptSalt(manifest.Salt)
	if manifest.Salt != c.files.Salt() {
		return fmt.Errorf("the checkpoint belongs to store %08x, and the journal to %08x", manifest.Salt, c.files.Salt())
	}
	if manifest.Position < c.snapshotPosition { // the segments in between may be deleted
		return fmt.Errorf("the checkpoint at position %d is older than the snapshot at %d", manifest.Position, c.snapshotPosition)
	}
	if err := c.getDB().Verify(c.adaptPageVisitor(c.loadPage), func(checkpoint.RecordKey) {}); err != nil {
		return err
	}
	c.files.MarkDamaged(manifest.DamagedSegments...)
	c.crashPosition, c.memtable.lastClock = manifest.CrashPosition, manifest.Clock
	return nil
}

func (c *checkpointer) loadPage(id ID, ref pageRef, entries []entry) {
	m := c.memtable
	l := m.getOrCreateList(id)
	m.nextID = max(m.nextID, id+1)
	if len(entries) > 0 {
		l.maxKey = getLastKey(entries)
		l.maxFrozenKey = l.maxKey
	}
	update := listUpdate{list: l, pages: append(l.pages, ref)}
	update.countEntries(entries, +1, &c.usage)
	update.apply(true)
	if len(entries) == 0 { // all were transient; this edit makes the next checkpoint delete the page
		m.ensureActiveLayer(l).setEntry(entry{key: ref.upperBound, flags: flagMarkOnly})
	}
	m.packList(l)
}

// loadIDCeiling continues above every id that an earlier process may have issued.
func (c *checkpointer) loadIDCeiling() error {
	m := c.memtable
	m.nextID = max(m.nextID, 1)
	err := c.getDB().ScanKind(uint8(kindIDCeiling), func(_ checkpoint.RecordKey, value []byte) error {
		r := varint.NewReader(value)
		m.nextID = max(m.nextID, ID(r.Uint()))
		return nil
	})
	if c.health.hasDamage() { // the records that reserved the last ids may be lost
		m.nextID += 64 * idBlockSize
	}
	return err
}

// restoreSnapshot fills the empty database that openDB returns from the snapshot, and loads it.
func (c *checkpointer) restoreSnapshot(openDB func(checkpoint.Options) (*checkpoint.DB, error)) error {
	db, err := openDB(c.options)
	if err != nil {
		return err
	}
	c.db.Store(db)
	w, err := db.Begin()
	if err != nil {
		return err
	}
	defer w.Close()
	snapshot, err := w.ImportSnapshot(c.files)
	if err != nil {
		return err
	}
	manifest := snapshot.Manifest
	if manifest.Position == 0 {
		manifest = checkpoint.Manifest{Position: c.files.ContiguousStart(), Salt: c.files.Salt()}
	}
	if !snapshot.IsComplete && manifest.Position > journal.FirstPosition {
		c.abandonSegmentsBefore(manifest.Position)
	}
	manifest.IsCleanShutdown = false
	if err := w.Commit(manifest, &c.viewLock, func() {}); err != nil {
		return err
	}
	if err := c.loadCheckpoint(); err != nil || db.IsInMemory() {
		return err
	}
	return c.options.DataDir.Sync()
}

// abandonSegmentsBefore keeps the segments that a damaged snapshot covers for the
// operator. Replaying them would bring back what the deleted segments had removed.
func (c *checkpointer) abandonSegmentsBefore(position Position) {
	c.health.reportDamage(journal.DirectoryName, fmt.Sprintf(
		"both the checkpoint and the snapshot are damaged: some of what was stored before position %d is lost, and its segments are kept", position))
	for _, segment := range c.files.Segments() {
		if segment.Start < position {
			c.files.MarkDamaged(segment.Start)
		}
	}
}

// rebuild writes the last checkpoint to disk again while the store runs, from the
// snapshot and the journal. Reads from the disk wait meanwhile.
func (c *checkpointer) rebuild() error {
	old, position := c.getDB(), c.getPosition()
	if err := old.CheckCapacityForCopy(); err != nil {
		return err
	}
	c.viewLock.Lock()
	defer c.viewLock.Unlock()
	cause, wasOpen := old.Damage(), old.IsOpen()
	_ = old.Close() // its contents are discarded
	_ = old.MarkDamaged("it is closed until it is rebuilt")
	if cause != nil && wasOpen {
		if err := c.quarantineCheckpoint(cause); err != nil {
			return err
		}
	}
	if err := checkpoint.Remove(c.options.DataDir); err != nil {
		return err
	}

	// A second checkpointer, with a memtable of its own, recovers up to position.
	rebuilt := &checkpointer{
		options: c.options, files: c.files, memtable: new(memtable), health: c.health, maxDirtyBytes: c.maxDirtyBytes,
		isRecovering: true, processStart: c.processStart,
	}
	err := rebuilt.restoreSnapshot(checkpoint.Open)
	if err == nil {
		err = rebuilt.replayJournal(position)
	}
	if err == nil {
		rebuilt.crashPosition = c.crashPosition
		err = rebuilt.writeReplayedChanges(position)
	}
	if err != nil {
		return errors.Join(err, rebuilt.closeDB())
	}
	c.memtable.adoptPages(rebuilt.memtable)
	c.usage = rebuilt.usage
	c.db.Store(rebuilt.getDB())
	return nil
}

// adoptPages gives each list the pages that it has in source. It takes m's lock.
func (m *memtable) adoptPages(source *memtable) {
	m.Lock()
	defer m.Unlock()
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(m.lists)), maps.Keys(m.packedLists)) {
		l := m.getOrCreateList(id)
		l.pages = nil
		if sourceList := source.findList(id); sourceList != nil {
			l.pages = sourceList.pages
		}
		m.packList(l)
	}
}
