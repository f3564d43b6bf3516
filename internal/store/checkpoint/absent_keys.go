package checkpoint

import (
	"bytes"

	"github.com/dgraph-io/badger/v4"
)

// absentKeyRange avoids lookups of keys that the previous checkpoint cannot have. A
// checkpoint sets its keys in order, and new or short-lived keys come in long runs.
type absentKeyRange struct {
	start, end []byte // no key is at or after start and before end
	missCount  int    // consecutive lookups that found nothing
}

// missesPerSeek justify a seek to the next key, which reads from every table.
const missesPerSeek = 64

// getValue is DB.getValue. It retains key.
func (r *absentKeyRange) getValue(db *DB, key []byte, visit func(key, value []byte) error) error {
	if bytes.Compare(r.start, key) <= 0 && bytes.Compare(key, r.end) < 0 {
		return nil
	}
	r.missCount++
	err := db.getValue(key, func(key, value []byte) error {
		r.missCount = 0
		return visit(key, value)
	})
	if err != nil || r.missCount < missesPerSeek {
		return err
	}
	prefix := key[:kindPrefixSize]
	next := absentKeyRange{start: key, end: []byte{prefix[0], prefix[1] + 1}}
	err = db.readBadger(db.version, func(txn *badger.Txn, yield func(*badger.Item) bool) error {
		// A deleted key ends the range too, since there may be any number to skip.
		it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix, AllVersions: true})
		defer it.Close()
		it.Seek(key)
		if it.Valid() {
			yield(it.Item())
		}
		db.instance.countAccess(measureIntervalBytes)
		return nil
	}, func(item *badger.Item) error {
		next.end = item.KeyCopy(nil)
		return nil
	})
	if err == nil {
		*r = next
	}
	return err
}
