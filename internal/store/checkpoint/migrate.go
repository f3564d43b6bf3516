package checkpoint

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// In data format 1, Badger was opened for writing. After a kill its write-ahead logs
// hold the newest checkpoint, and a read-only Badger cannot recover those.

const (
	walHeaderSize = 20
	// metaEndOfTransaction marks a log entry that is not a key. Transactions need no
	// handling, since keys newer than the last manifest are undone.
	metaEndOfTransaction = 1 << 7
	versionSize          = 8
)

// recoverTables loads the tables in directory. It converts any write-ahead logs into
// more tables, and then deletes the files that only a writable Badger uses. After a
// crash in between, the logs are converted again, which is harmless.
func (db *DB) recoverTables(directory vfs.Dir) (tableSet, error) {
	tables, err := loadTableSet(directory)
	if err != nil {
		return tableSet{}, err
	}
	sizes, err := directory.List()
	if err != nil {
		return tableSet{}, err
	}
	w := newTableWriter(&db.options, tables, level0, 0)
	defer w.close()
	var obsoleteNames []string
	for name := range sizes {
		extension := filepath.Ext(name)
		if extension == ".mem" {
			if err := copyWAL(directory.Path(name), w); err != nil {
				return tableSet{}, err
			}
		}
		if extension == ".mem" || extension == ".vlog" || name == "DISCARD" || name == "LOCK" || name == badger.KeyRegistryFileName {
			obsoleteNames = append(obsoleteNames, name)
		}
	}
	tables, err = w.commit()
	for i := 0; i < len(obsoleteNames) && err == nil; i++ {
		err = directory.Remove(obsoleteNames[i])
	}
	if err == nil {
		err = directory.CheckDescriptors(len(tables.files) + spareDescriptors)
	}
	return tables, err
}

// copyWAL puts the entries of a log into w, up to the first one that is invalid.
func copyWAL(path string, w *tableWriter) error {
	data, err := os.ReadFile(path) // about 1 MiB at most
	if err != nil {
		return err
	}
	for rest := data[min(walHeaderSize, len(data)):]; ; {
		// An entry is two bytes of flags, the lengths of key and value, an expiry time,
		// the key, the value, and a checksum of all that.
		r := varint.NewReader(rest)
		flags, keyLength := r.Next(2), r.Uint()
		valueLength, _ := r.Uint(), r.Uint()
		key, value := r.Next(keyLength), r.Next(valueLength)
		checkedBytes := rest[:len(rest)-r.Len()]
		checksum := r.Next(crc32.Size)
		if !r.Valid() || len(key) <= versionSize || binary.BigEndian.Uint32(checksum) != crc32.Checksum(checkedBytes, castagnoli) {
			return nil
		}
		rest = rest[len(checkedBytes)+crc32.Size:]
		if flags[0]&metaEndOfTransaction != 0 {
			continue
		}
		if flags[0]&metaDeleted != 0 {
			value = nil
		}
		if err := w.put(entry{bytes.Clone(key), bytes.Clone(value)}); err != nil {
			return err
		}
	}
}
