package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
	"github.com/wrenmq/wrenmq/internal/varint"
)

const testKind = 1

func newTestOptions(t *testing.T) Options {
	return Options{DataDir: vfs.Dir(t.TempDir()), EnsureSpace: func(int64) error { return nil }, Step: func() error { return nil }}
}

func openTestDB(t *testing.T, options Options) *DB {
	db, err := Open(options)
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, db.Close()) })
	return db
}

// commitRecords writes a checkpoint with values, by item.
func commitRecords(t *testing.T, db *DB, values map[uint64]string) {
	w := must.Get(db.Begin())
	defer w.Close()
	for item, value := range values {
		must.NoError(t, w.SetRecord(RecordKey{Kind: testKind, Item: item}, []byte(value)))
	}
	must.NoError(t, w.Commit(Manifest{Position: db.Manifest().Position + 1}, new(sync.Mutex), func() {}))
}

// readRecords also verifies the digest.
func readRecords(t *testing.T, db *DB) map[uint64]string {
	must.NoError(t, db.Verify(nil, func(RecordKey) {}))
	values := map[uint64]string{}
	must.NoError(t, db.ScanKind(testKind, func(key RecordKey, value []byte) error {
		values[key.Item] = string(value)
		return nil
	}))
	return values
}

func makeLargeRecords(count int) map[uint64]string {
	values := map[uint64]string{}
	for item := range uint64(count) {
		values[item] = fmt.Sprintf("%3000d", item)
	}
	return values
}

// Data format 1 was written by a writable Badger. Copying its directory while it is
// open gives the files that a kill leaves.
func TestWriteAheadLogIsImportedAndIncompleteCheckpointIsUndone(t *testing.T) {
	source, options := t.TempDir(), newTestOptions(t)
	writable := must.Get(badger.OpenManaged(newBadgerOptions(source, options.Logger).WithReadOnly(false).WithValueLogFileSize(1 << 20)))
	defer writable.Close()
	write := func(version uint64, key, value []byte) {
		batch := writable.NewWriteBatchAt(version)
		must.NoError(t, errors.Join(batch.Set(key, sealValue(key, value)), batch.Flush()))
	}
	keptKey := RecordKey{Kind: testKind, Item: 1}.encode(0)
	write(1, keptKey, []byte("kept"))
	write(1, []byte{prefixManifest}, (&Manifest{Position: 5, digest: uint64(computeChecksum(keptKey, []byte("kept")))}).append(nil))
	for item := range uint64(3) {
		write(2, RecordKey{Kind: testKind, Item: item}.encode(0), []byte("incomplete"))
	}
	directory := vfs.Dir(options.DataDir.Path(DirectoryName))
	must.NoError(t, os.CopyFS(string(directory), os.DirFS(source)))

	db := openTestDB(t, options)
	must.Equal(t, db.Manifest().Position, 5)
	must.Equal(t, readRecords(t, db), map[uint64]string{1: "kept"})
	must.Equal(t, len(must.Get(directory.List())), 2) // the table list and one table
	commitRecords(t, db, map[uint64]string{2: "new"})
	must.Equal(t, readRecords(t, db), map[uint64]string{1: "kept", 2: "new"})
	must.NoError(t, db.Close())
	must.Equal(t, readRecords(t, openTestDB(t, options)), map[uint64]string{1: "kept", 2: "new"})
}

func TestAbortedCheckpointLeavesNoTrace(t *testing.T) {
	for _, db := range []*DB{openTestDB(t, newTestOptions(t)), must.Get(OpenInMemory(newTestOptions(t)))} {
		commitRecords(t, db, map[uint64]string{1: "kept"})
		w := must.Get(db.Begin())
		for item, value := range makeLargeRecords(400) { // several tables
			must.NoError(t, w.SetRecord(RecordKey{Kind: testKind, Item: item}, []byte(value)))
		}
		w.Close()
		commitRecords(t, db, map[uint64]string{2: "new"})
		must.Equal(t, readRecords(t, db), map[uint64]string{1: "kept", 2: "new"})
		must.NoError(t, db.Close())
	}
}

func TestTornChangeSetIsTruncated(t *testing.T) {
	for _, tail := range []string{"\x00\x00", string(make([]byte, 20)), "\x00\x00\x00\x02bad!xx", "\xff\xff\xff\xffnoise"} {
		options := newTestOptions(t)
		db := openTestDB(t, options)
		commitRecords(t, db, map[uint64]string{1: "kept"})
		must.NoError(t, db.Close())
		path := db.getDirectory().Path(badger.ManifestFilename)
		must.NoError(t, os.WriteFile(path, append(must.Get(os.ReadFile(path)), tail...), vfs.FileMode))
		db = openTestDB(t, options)
		commitRecords(t, db, map[uint64]string{2: "new"})
		must.Equal(t, readRecords(t, db), map[uint64]string{1: "kept", 2: "new"})
	}
}

func TestVisitorPanicIsNotReportedAsDamage(t *testing.T) {
	db := openTestDB(t, newTestOptions(t))
	commitRecords(t, db, map[uint64]string{1: "value"})
	defer func() {
		must.Equal(t, recover(), any("bug"))
		must.NoError(t, db.Damage())
	}()
	_ = db.ScanKind(testKind, func(RecordKey, []byte) error { panic("bug") })
}

func TestScanKeepsTablesOutOfResidentMemory(t *testing.T) {
	const recordCount = 5000 // 15 MB
	db := openTestDB(t, newTestOptions(t))
	commitRecords(t, db, makeLargeRecords(recordCount))
	must.Equal(t, len(db.instance.resident.mappings), len(db.instance.tables.files))
	if runtime.GOOS != "linux" {
		return // only Linux releases pages
	}
	baseline, peak := readResidentFileBytes(), int64(0)
	must.NoError(t, db.Verify(nil, func(key RecordKey) {
		if key.Item%100 == 0 {
			peak = max(peak, readResidentFileBytes())
		}
	}))
	if growth := peak - baseline; growth > 3*maxResidentBytes {
		t.Errorf("resident file memory grew by %d bytes, expected at most %d", growth, 3*maxResidentBytes)
	}
}

func TestManifestIgnoresFieldsOfLaterVersions(t *testing.T) {
	expected := Manifest{Position: 9, IsCleanShutdown: true, CrashPosition: 3, Salt: 7, DamagedSegments: []journal.Position{1, 300}, digest: 5}
	encoded := expected.append(nil)
	must.Equal(t, must.Get(decodeManifest(encoded)), expected)
	must.Equal(t, must.Get(decodeManifest(varint.Append(encoded, 0, 42))), expected)
	_, err := decodeManifest(encoded[:len(encoded)-1])
	must.ErrorContains(t, err, "truncated")
}
