package checkpoint

import (
	"sync"

	"github.com/dgraph-io/badger/v4"
)

// Writer writes one checkpoint as changes to the previous one. Each key may be set
// once. Readers see the previous checkpoint until Commit.
type Writer struct {
	db      *DB
	version uint64
	sink    sink

	digest     uint64
	sizeChange int64
	absentKeys absentKeyRange
}

// Begin starts a checkpoint. The caller must Close the Writer.
func (db *DB) Begin() (*Writer, error) {
	if db.instance == nil {
		return nil, db.MarkDamaged("it is closed until it is rebuilt")
	}
	newestVersion := max(db.instance.newestVersion, db.version)
	w := &Writer{db: db, version: newestVersion + 1, digest: db.manifest.digest}
	if db.isInMemory {
		db.instance.newestVersion = w.version
		w.sink = newMemorySink(db.instance, w.version)
	} else {
		sink, err := db.newDiskSink(w.version)
		if err != nil {
			return nil, err
		}
		w.sink = sink
	}
	if newestVersion > db.version {
		if err := w.undoIncompleteCheckpoint(newestVersion); err != nil {
			w.Close()
			return nil, err
		}
	}
	return w, nil
}

// Close discards the changes, unless they were committed.
func (w *Writer) Close() { w.sink.close() }

// undoIncompleteCheckpoint writes the committed value of every key that has a newer
// version, which would otherwise become visible. Such versions exist in memory after
// a failure, and on disk if a crash interrupted a checkpoint of data format 1.
func (w *Writer) undoIncompleteCheckpoint(newestVersion uint64) error {
	db := w.db
	return db.iterate(newestVersion, badger.IteratorOptions{AllVersions: true, SinceTs: db.version}, func(item *badger.Item) error {
		var sealedValue []byte
		key := item.KeyCopy(nil)
		err := db.getValue(key, func(_, value []byte) error {
			sealedValue = sealValue(key, value)
			return nil
		})
		if err != nil {
			return err
		}
		return w.sink.put(key, sealedValue)
	})
}

// StoredValue describes the value that a key has in the previous checkpoint.
type StoredValue struct {
	Length   int
	Checksum uint32
}

// replaceValue sets key to value, or deletes it if value is nil, and returns the new
// checksum. old is nil if the key has no value. It retains key.
func (w *Writer) replaceValue(key, value []byte, old *StoredValue) (checksum uint32, err error) {
	if old != nil {
		w.digest -= uint64(old.Checksum)
		w.sizeChange -= int64(len(key) + old.Length)
	}
	if value == nil {
		if old == nil {
			return 0, nil
		}
		return 0, w.sink.put(key, nil)
	}
	checksum = computeChecksum(key, value)
	w.digest += uint64(checksum)
	w.sizeChange += int64(len(key) + len(value))
	return checksum, w.sink.put(key, sealValue(key, value))
}

// findStoredValue returns nil if key has no value in the previous checkpoint.
func (w *Writer) findStoredValue(key []byte) (old *StoredValue, err error) {
	err = w.absentKeys.getValue(w.db, key, func(_, value []byte) error {
		old = &StoredValue{len(value), computeChecksum(key, value)}
		return nil
	})
	return old, err
}

// SetPage stores a page, or deletes it if value is nil, and returns its checksum. If
// the caller has read the stored page, passing it as old saves a lookup.
func (w *Writer) SetPage(key PageKey, value []byte, old *StoredValue) (checksum uint32, err error) {
	encodedKey := key.encode()
	if old == nil {
		if old, err = w.findStoredValue(encodedKey); err != nil {
			return 0, err
		}
	}
	return w.replaceValue(encodedKey, value, old)
}

// SetRecord stores a record in chunks, or deletes it if value is nil.
func (w *Writer) SetRecord(key RecordKey, value []byte) error {
	for chunkIndex := 0; ; chunkIndex++ {
		chunk := value
		if len(value) >= ChunkSize {
			chunk, value = value[:ChunkSize], value[ChunkSize:]
		} else {
			value = nil
		}
		chunkKey := key.encode(chunkIndex)
		old, err := w.findStoredValue(chunkKey)
		if err == nil {
			_, err = w.replaceValue(chunkKey, chunk, old)
		}
		hasMoreOldChunks := old != nil && old.Length == ChunkSize
		if err != nil || value == nil && !hasMoreOldChunks {
			return err
		}
	}
}

// Commit makes the checkpoint durable. It then locks readers, switches them to the
// new checkpoint, and calls onSwitch before it unlocks them.
func (w *Writer) Commit(manifest Manifest, readers sync.Locker, onSwitch func()) error {
	db, key := w.db, []byte{prefixManifest}
	manifest.digest = w.digest
	if err := w.sink.put(key, sealValue(key, manifest.append(nil))); err != nil {
		return err
	}
	next, err := w.sink.commit()
	if err != nil {
		return err
	}
	previous := db.instance
	readers.Lock()
	db.instance = next
	db.version, db.manifest = w.version, manifest
	db.size.Add(w.sizeChange)
	onSwitch()
	readers.Unlock()
	if previous != next {
		_ = previous.badger.Close() // it is read-only
	}
	return nil
}
