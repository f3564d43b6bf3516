package checkpoint

import (
	"bytes"
	"errors"
	"os"
	"sync"

	"github.com/dgraph-io/badger/v4/y"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// Badger's own compaction is off: it builds a dozen tables at a time, with 4 MiB of
// memory for each, and loses keys if it cannot create one. Tables accumulate at
// level 0 until CompactIfDue copies the live keys into a new directory.

const (
	// minLevel0Tables never justify a compaction.
	minLevel0Tables = 8
	// maxTableListBytes bounds the table list, which each checkpoint extends and reads.
	maxTableListBytes = 64 << 10
)

// isCompactionDue waits for changes in proportion to what a compaction writes: one
// more table for each MiB. It waits no longer, because each read searches every
// table at level 0.
func (db *DB) isCompactionDue() bool {
	if every := db.options.CompactEvery; every > 0 && db.version%every == 0 {
		return true
	}
	stats := db.instance.getTableStats()
	isDue := stats.level0Count >= minLevel0Tables+int(db.Size()>>20) ||
		stats.size > 3*db.Size()+minLevel0Tables*maxTableInput ||
		db.instance.tables.listSize > maxTableListBytes
	return isDue && stats.count >= db.retryTableCount
}

// CompactIfDue fails only with ErrDamaged. After any other failure the old files
// still serve, and neither start-up nor the deletion of segments may wait for the copy.
func (db *DB) CompactIfDue(readers sync.Locker) error {
	if !db.isCompactionDue() || !db.isInMemory && db.CheckCapacityForCopy() != nil {
		return nil
	}
	err := db.Compact(readers)
	if err == nil || errors.Is(err, ErrDamaged) {
		return err
	}
	db.options.Logger.Warn().Err(err).Msg("cannot compact the checkpoint; it will be retried")
	db.retryTableCount = db.instance.getTableStats().count + minLevel0Tables
	return nil
}

// Compact replaces the database by a copy of its live keys.
func (db *DB) Compact(readers sync.Locker) error {
	copyDatabase := db.copyToDisk
	if db.isInMemory {
		copyDatabase = db.copyToMemory
	}
	openCopy, err := copyDatabase()
	if err != nil {
		return err
	}
	readers.Lock()
	defer readers.Unlock()
	_ = db.Close() // its contents are replaced
	next, err := openCopy()
	if err != nil {
		return db.MarkDamaged("cannot switch to its compacted copy: %w", err)
	}
	db.instance, db.retryTableCount = next, 0
	return nil
}

// copyToDisk writes the live keys to tempDirectoryName. openCopy commits that
// directory by renaming it.
func (db *DB) copyToDisk() (openCopy func() (*instance, error), err error) {
	dataDir := db.options.DataDir
	tempDirectory := dataDir.Path(tempDirectoryName)
	tables, err := db.copyTables(vfs.Dir(tempDirectory))
	if err != nil {
		_ = os.RemoveAll(tempDirectory) // else the next attempt removes it
		return nil, err
	}
	return func() (*instance, error) {
		if err := dataDir.Rename(tempDirectoryName, CompactedDirectoryName); err != nil {
			return nil, err
		}
		if err := FinishCompaction(db.options); err != nil {
			return nil, err
		}
		tables.directory = db.getDirectory()
		return openInstance(tables, db.options.Logger)
	}, nil
}

func (db *DB) copyTables(directory vfs.Dir) (tableSet, error) {
	if err := os.RemoveAll(string(directory)); err != nil {
		return tableSet{}, err
	}
	tables, err := createTableSet(directory)
	if err != nil {
		return tableSet{}, err
	}
	w := newTableWriter(&db.options, tables, compactedLevel, db.version)
	defer w.close()
	err = db.scanAll(func(key, value []byte) error {
		return w.put(entry{y.KeyWithTs(key, db.version), sealValue(key, value)})
	})
	if err != nil {
		return tableSet{}, err
	}
	return w.commit()
}

func (db *DB) copyToMemory() (openCopy func() (*instance, error), err error) {
	next, err := openMemoryInstance(db.options.Logger)
	if err != nil {
		return nil, err
	}
	target := newMemorySink(next, db.version)
	defer target.close()
	err = db.scanAll(func(key, value []byte) error { return target.put(bytes.Clone(key), sealValue(key, value)) })
	if err == nil {
		_, err = target.commit()
	}
	if err != nil {
		target.close()
		return nil, errors.Join(err, next.badger.Close())
	}
	next.compactedTableCount = next.getTableStats().count
	return func() (*instance, error) { return next, nil }, nil
}

// MaxDescriptors is how many file descriptors the tables may take after checkpoints
// of changeSize bytes. Two instances are open while a checkpoint is committed.
func (db *DB) MaxDescriptors(changeSize int) int {
	if db.isInMemory || db.instance == nil {
		return 0
	}
	return 2 * (len(db.instance.tables.files) + changeSize/maxTableInput + 1)
}

// CheckCapacityForCopy returns an error unless the disk space and the file descriptors
// suffice to write the checkpoint again.
func (db *DB) CheckCapacityForCopy() error {
	return errors.Join(db.options.EnsureSpace(db.Size()+HeadroomBytes), db.options.DataDir.CheckDescriptors(spareDescriptors))
}
