// Package checkpoint keeps the store's state as of one journal position in a Badger
// database: the keyed records, and the pages of each list. It is the only importer
// of Badger.
//
// Badger writes its files through memory mappings, on goroutines of its own, where a
// full disk is a SIGBUS that nothing can catch. So the database is opened read-only.
// A checkpoint builds tables with Badger's table builder, writes them with ordinary
// system calls, appends them to Badger's table list, and reopens the database. Reads
// run on the caller's goroutine, which turns a fault on a mapping into an error.
//
// Every value ends in a checksum, and the Manifest holds the sum of all checksums,
// because Badger can skip a damaged block without an error. A damaged checkpoint
// loses nothing: the store rebuilds it from the snapshot and the journal.
package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// ErrDamaged means that the checkpoint must be rebuilt.
var ErrDamaged = errors.New("the checkpoint database is damaged")

// Options configure a DB.
type Options struct {
	// DataDir is the parent of DirectoryName.
	DataDir vfs.Dir
	Logger  zerolog.Logger
	// EnsureSpace returns an error unless the disk has size bytes free.
	EnsureSpace func(size int64) error
	// Step is called between the steps of a checkpoint or a compaction, and its
	// error aborts that. Tests simulate failures and power cuts with it.
	Step func() error
	// CompactEvery, for tests, forces a compaction after this many checkpoints.
	CompactEvery uint64
}

// DB is the last complete checkpoint.
//
// One goroutine at a time may write: Begin, CompactIfDue, WriteSnapshot, Manifest
// and Close belong to it. Others may read while they share a lock, whose exclusive
// side the writer passes to Writer.Commit and CompactIfDue as readers. Size, Damage
// and IsInMemory need no lock.
type DB struct {
	options    Options
	isInMemory bool

	// These change only while readers is held.
	instance *instance // nil once closed
	version  uint64    // the Badger version of manifest, at which all reads happen
	manifest Manifest

	size   atomic.Int64          // the bytes of all live keys and values
	damage atomic.Pointer[error] // the first damage that was found
	// retryTableCount is the table count at which a failed compaction is retried.
	retryTableCount int
}

// Open opens or creates the checkpoint in the data directory. Call Verify next.
func Open(options Options) (*DB, error) {
	db := &DB{options: options}
	tables, err := db.recoverTables(db.getDirectory())
	if err != nil {
		return nil, err
	}
	if db.instance, err = openInstance(tables, options.Logger); err != nil {
		return nil, err
	}
	if err := db.loadManifest(); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// OpenInMemory returns an empty checkpoint that writes no file, for a start on a full disk.
func OpenInMemory(options Options) (*DB, error) {
	instance, err := openMemoryInstance(options.Logger)
	if err != nil {
		return nil, err
	}
	return &DB{options: options, isInMemory: true, instance: instance}, nil
}

func (db *DB) getDirectory() vfs.Dir { return vfs.Dir(db.options.DataDir.Path(DirectoryName)) }

func (db *DB) loadManifest() error {
	return db.iterate(math.MaxUint64, badger.IteratorOptions{Prefix: []byte{prefixManifest}}, func(item *badger.Item) error {
		db.version = item.Version()
		return db.readValue(item, func(_, value []byte) (err error) {
			db.manifest, err = decodeManifest(value)
			return err
		})
	})
}

// Close writes nothing, and may be repeated. Later reads return ErrDamaged.
func (db *DB) Close() error {
	instance := db.instance
	if instance == nil {
		return nil
	}
	db.instance = nil
	return instance.badger.Close()
}

// IsOpen is false after Close, and after a compaction that could not reopen the database.
func (db *DB) IsOpen() bool { return db.instance != nil }

// IsInMemory reports whether db came from OpenInMemory.
func (db *DB) IsInMemory() bool { return db.isInMemory }

// Manifest returns the zero Manifest if no checkpoint has been committed.
func (db *DB) Manifest() Manifest { return db.manifest }

// Size is the bytes of all live keys and values, once Verify has counted them.
func (db *DB) Size() int64 { return db.size.Load() }

// TableBytes is the size of all tables, including obsolete versions of keys.
func (db *DB) TableBytes() int64 { return db.instance.getTableStats().size }

// Damage returns the first damage that was found, or nil.
func (db *DB) Damage() error {
	if err := db.damage.Load(); err != nil {
		return *err
	}
	return nil
}

// MarkDamaged records that the checkpoint must be rebuilt, and returns an ErrDamaged.
func (db *DB) MarkDamaged(format string, args ...any) error {
	err := fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, args...))
	db.damage.CompareAndSwap(nil, &err)
	return err
}

// markDamagedBy is MarkDamaged for an error from the database's files, unless its
// cause lies outside those files.
func (db *DB) markDamagedBy(err error) error {
	if vfs.IsEnvironmental(err) {
		return err
	}
	return db.MarkDamaged("%w", err)
}

// recoverTablePanic, when deferred, turns a panic into *err. Badger panics on a
// malformed table and, with debug.SetPanicOnFault, on a mapped table that has
// become unreadable. A panic while *isInVisitor is a bug of the caller, and continues.
func recoverTablePanic(err *error, isInVisitor *bool) {
	if *isInVisitor {
		return
	}
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("cannot read a table: %v", cause)
	}
}

// readBadger calls find in a transaction at version, and passes each item that find
// yields to visit. Badger has copied an item's key and value, so only find reads mappings.
func (db *DB) readBadger(version uint64, find func(txn *badger.Txn, yield func(*badger.Item) bool) error, visit func(*badger.Item) error) error {
	if db.instance == nil {
		return db.MarkDamaged("it is closed until it is rebuilt")
	}
	var visitErr error
	isInVisitor := false
	err := func() (err error) {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		defer recoverTablePanic(&err, &isInVisitor)
		txn := db.instance.badger.NewTransactionAt(version, false)
		defer txn.Discard()
		return find(txn, func(item *badger.Item) bool {
			isInVisitor = true
			visitErr = visit(item)
			isInVisitor = false
			return visitErr == nil
		})
	}()
	if err != nil {
		return db.MarkDamaged("%w", err)
	}
	return visitErr
}

func (db *DB) iterate(version uint64, options badger.IteratorOptions, visit func(*badger.Item) error) error {
	return db.readBadger(version, func(txn *badger.Txn, yield func(*badger.Item) bool) error {
		it := txn.NewIterator(options)
		defer it.Close()
		for it.Rewind(); it.Valid() && yield(it.Item()); {
			it.Next()
		}
		return nil
	}, visit)
}

// readValue verifies the checksum of item's value, and passes the rest to visit.
func (db *DB) readValue(item *badger.Item, visit func(key, value []byte) error) error {
	return item.Value(func(sealed []byte) error {
		key, length := item.Key(), len(sealed)-checksumSize
		db.instance.countAccess(len(key) + len(sealed))
		if length < 0 || binary.LittleEndian.Uint32(sealed[length:]) != computeChecksum(key, sealed[:length]) {
			return db.MarkDamaged("the value of key %x fails its checksum", key)
		}
		return visit(key, sealed[:length])
	})
}

// getValue passes the value of key to visit, if there is one.
func (db *DB) getValue(key []byte, visit func(key, value []byte) error) error {
	return db.readBadger(db.version, func(txn *badger.Txn, yield func(*badger.Item) bool) error {
		item, err := txn.Get(key)
		if err == nil {
			yield(item)
		} else if errors.Is(err, badger.ErrKeyNotFound) {
			return nil
		}
		return err
	}, func(item *badger.Item) error {
		db.instance.countAccess(blockSize)
		return db.readValue(item, visit)
	})
}

func (db *DB) scanPrefix(prefix []byte, visit func(key, value []byte) error) error {
	return db.iterate(db.version, badger.IteratorOptions{Prefix: prefix}, func(item *badger.Item) error {
		return db.readValue(item, visit)
	})
}

// scanAll visits every key in order, the manifest included. It fails at the end if
// the others do not match the manifest's digest.
func (db *DB) scanAll(visit func(key, value []byte) error) error {
	var digest uint64
	err := db.scanPrefix(nil, func(key, value []byte) error {
		if key[0] != prefixManifest {
			digest += uint64(computeChecksum(key, value))
		}
		return visit(key, value)
	})
	if err == nil && digest != db.manifest.digest {
		return db.MarkDamaged("keys are missing or stale: their digest is %x, and the manifest has %x", digest, db.manifest.digest)
	}
	return err
}

// Page is a stored page. Value is valid only during the call that provides it.
type Page struct {
	Key      PageKey
	Checksum uint32
	Value    []byte
}

func decodePage(key, value []byte) Page {
	return Page{decodePageKey(key), computeChecksum(key, value), value}
}

// Verify reads the whole checkpoint, compares it with the manifest's digest, and
// computes Size. It visits each page and each record key on the way.
func (db *DB) Verify(onPage func(Page) error, onRecord func(RecordKey)) error {
	var size int64
	err := db.scanAll(func(key, value []byte) error {
		if key[0] != prefixManifest {
			size += int64(len(key) + len(value))
		}
		if key[0] == prefixPage {
			return onPage(decodePage(key, value))
		}
		if key[0] == prefixRecord && len(key) == recordKeySize {
			onRecord(decodeRecordKey(key))
		}
		return nil
	})
	db.size.Store(size)
	return err
}

// ScanPages visits the pages of all lists.
func (db *DB) ScanPages(visit func(Page) error) error {
	return db.scanPrefix([]byte{prefixPage}, func(key, value []byte) error { return visit(decodePage(key, value)) })
}

// ReadPage passes a page to visit. The caller remembers its checksum, because Badger
// reports a page in a damaged block as absent, or returns an older version of it.
func (db *DB) ReadPage(key PageKey, checksum uint32, visit func(value []byte) error) error {
	isFound := false
	err := db.getValue(key.encode(), func(key, value []byte) error {
		isFound = computeChecksum(key, value) == checksum
		if !isFound {
			return nil
		}
		return visit(value)
	})
	if err == nil && !isFound {
		return db.MarkDamaged("page %d of list %d is missing or stale", key.UpperBound, key.List)
	}
	return err
}

// ScanKind visits the records of kind in key order. A value is valid only during the call.
func (db *DB) ScanKind(kind uint8, visit func(RecordKey, []byte) error) error {
	return db.scanRecords(RecordKey{Kind: kind}.encode(0)[:kindPrefixSize], visit)
}

func (db *DB) scanRecords(prefix []byte, visit func(RecordKey, []byte) error) error {
	var value []byte
	return db.scanPrefix(prefix, func(key, chunk []byte) error {
		if len(key) == recordKeySize {
			value = value[:0]
		}
		value = append(value, chunk...)
		if len(chunk) == ChunkSize {
			return nil
		}
		return visit(decodeRecordKey(key), value)
	})
}
