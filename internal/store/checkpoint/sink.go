package checkpoint

import (
	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
)

// sink receives the entries of one version, for the disk or for memory.
type sink interface {
	// put retains key and sealedValue. A nil sealedValue deletes the key.
	put(key, sealedValue []byte) error
	// commit returns an instance in which the entries are readable.
	commit() (*instance, error)
	close()
}

// diskSink commits by opening a new instance.
type diskSink struct {
	*tableWriter
	db *DB
}

func (db *DB) newDiskSink(version uint64) (sink, error) {
	s := diskSink{newTableWriter(&db.options, db.instance.tables, level0, version), db}
	entries, err := s.takeSmallTable()
	if err != nil {
		err = db.markDamagedBy(err)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = s.tableWriter.put(entries[i])
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s diskSink) put(key, sealedValue []byte) error {
	return s.tableWriter.put(entry{y.KeyWithTs(key, s.version), sealedValue})
}

func (s diskSink) commit() (*instance, error) {
	tables, err := s.tableWriter.commit()
	if err != nil {
		return nil, err
	}
	s.db.instance.resident.releasePages()
	next, err := openInstance(tables, s.options.Logger)
	if err != nil { // the files are now ahead of the open instance
		return nil, s.db.MarkDamaged("cannot reopen it: %w", err)
	}
	return next, nil
}

// memorySink writes to an instance in memory.
type memorySink struct {
	instance *instance
	batch    *badger.WriteBatch
}

func newMemorySink(target *instance, version uint64) memorySink {
	batch := target.badger.NewWriteBatchAt(version)
	batch.SetMaxPendingTxns(2)
	return memorySink{target, batch}
}

func (s memorySink) put(key, sealedValue []byte) error {
	if sealedValue == nil {
		return s.batch.Delete(key)
	}
	return s.batch.Set(key, sealedValue)
}

func (s memorySink) commit() (*instance, error) { return s.instance, s.batch.Flush() }

func (s memorySink) close() { s.batch.Cancel() }
