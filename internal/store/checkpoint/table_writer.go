package checkpoint

import (
	"bytes"
	"errors"
	"io"
	"math/bits"
	"runtime"
	"slices"

	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

const (
	blockSize = 16 << 10 // larger than any page, chunk or manifest
	// maxTableInput bytes of entries fill a table, each counted with entryOverhead.
	maxTableInput = 448 << 10
	entryOverhead = 24

	// level0 tables may overlap. Those at compactedLevel do not.
	level0, compactedLevel = 0, 6

	// metaDeleted is Badger's flag for a deleted key.
	metaDeleted = 1

	// HeadroomBytes of disk space must be free for each table that is written, so
	// that a checkpoint does not take the space that the journal needs.
	HeadroomBytes = 6 << 20
	// spareDescriptors stay free for the journal and its readers.
	spareDescriptors = 32
)

// computeBuilderSize returns Badger's TableSize option for inputSize bytes of entries.
// The builder's first buffer is twice that, and on 32-bit systems Badger silently
// corrupts a table that outgrows it. Blocks are at least half full, so four times
// the input is always enough.
func computeBuilderSize(inputSize int) uint64 {
	return uint64(min(inputSize, maxTableInput)+4*blockSize) * (64 / bits.UintSize)
}

// entry is one version of a key. A nil value deletes the key.
type entry struct {
	versionedKey []byte // as y.KeyWithTs encodes it
	value        []byte
}

// tableWriter adds tables to a tableSet. It buffers entries in any order, and writes
// a sorted table whenever they fill one. Nothing is visible before commit.
type tableWriter struct {
	options *Options
	level   uint32
	// version, if not zero, hides all older versions of a key once it is committed.
	version uint64

	tables    tableSet
	newTables []tableFile
	changes   []*pb.ManifestChange
	nextID    uint64

	entries     []entry
	inputSize   int
	allocators  *z.AllocatorPool
	tableBuffer []byte
}

// newTableWriter returns a writer, which the caller must close.
func newTableWriter(options *Options, tables tableSet, level uint32, version uint64) *tableWriter {
	w := &tableWriter{options: options, level: level, version: version, tables: tables, nextID: 1, allocators: z.NewAllocatorPool(1)}
	w.tables.files = slices.Clone(tables.files)
	if n := len(tables.files); n > 0 {
		w.nextID = tables.files[n-1].id + 1
	}
	return w
}

// takeSmallTable removes the newest table from the set, if it is under half full, and
// returns its entries for the caller to put again. Otherwise each small checkpoint
// would add a table, and bring the next compaction nearer.
func (w *tableWriter) takeSmallTable() (entries []entry, err error) {
	last := len(w.tables.files) - 1
	// Windows cannot delete a table while the previous instance has it mapped.
	if last < 0 || w.tables.files[last].level != level0 || w.tables.files[last].size >= maxTableInput/2 || runtime.GOOS == "windows" {
		return nil, nil
	}
	id := w.tables.files[last].id
	t, err := readTable(w.tables.directory, id)
	if err != nil {
		return nil, err
	}
	it := t.NewIterator(table.NOCACHE)
	defer it.Close()
	for it.Rewind(); it.Valid(); it.Next() {
		e := entry{bytes.Clone(it.Key()), it.Value().Value}
		if it.Value().Meta&metaDeleted != 0 {
			e.value = nil
		}
		entries = append(entries, e)
	}
	w.tables.files = w.tables.files[:last]
	w.changes = append(w.changes, &pb.ManifestChange{Id: id, Op: pb.ManifestChange_DELETE})
	return entries, nil
}

// put retains e. It replaces an earlier entry with the same key and version.
func (w *tableWriter) put(e entry) error {
	w.entries = append(w.entries, e)
	w.inputSize += len(e.versionedKey) + len(e.value) + entryOverhead
	if w.inputSize < maxTableInput {
		return nil
	}
	return w.writeTable()
}

// buildTable returns the buffered entries as a table, which is valid until the next call.
func (w *tableWriter) buildTable() []byte {
	builder := table.NewTableBuilder(table.Options{
		TableSize: computeBuilderSize(w.inputSize), BlockSize: blockSize, BloomFalsePositive: 0.01, AllocPool: w.allocators,
	})
	defer builder.Close()
	slices.Reverse(w.entries) // so that the last put of a key and version comes first
	slices.SortStableFunc(w.entries, func(a, b entry) int { return y.CompareKeys(a.versionedKey, b.versionedKey) })
	var previous []byte
	for _, e := range w.entries {
		isHidden := y.SameKey(e.versionedKey, previous) && y.ParseTs(previous) == w.version
		if isHidden || bytes.Equal(e.versionedKey, previous) {
			continue
		}
		value := y.ValueStruct{Value: e.value}
		if e.value == nil {
			value.Meta = metaDeleted
		}
		builder.Add(e.versionedKey, value, 0)
		previous = e.versionedKey
	}
	clear(w.entries)
	w.entries, w.inputSize = w.entries[:0], 0
	built := builder.Done()
	w.tableBuffer = slices.Grow(w.tableBuffer[:0], built.Size)[:built.Size]
	built.Copy(w.tableBuffer)
	return w.tableBuffer
}

func (w *tableWriter) writeTable() error {
	if len(w.entries) == 0 {
		return nil
	}
	if err := errors.Join(w.options.Step(), w.options.EnsureSpace(HeadroomBytes)); err != nil {
		return err
	}
	data := w.buildTable()
	file := newTableFile(w.nextID, w.level, data)
	err := vfs.WriteFile(w.tables.directory, file.getName(), func(output io.Writer) error {
		// One write would be cached in large folios, of which each read maps a whole one.
		for block := range slices.Chunk(data, blockSize) {
			if _, err := output.Write(block); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	w.nextID++
	w.newTables = append(w.newTables, file)
	w.changes = append(w.changes, &pb.ManifestChange{Id: file.id, Op: pb.ManifestChange_CREATE, Level: w.level})
	return nil
}

// commit makes all entries durable atomically, and returns the new set. It fails
// beforehand unless there are file descriptors to open that set.
func (w *tableWriter) commit() (tableSet, error) {
	if err := w.writeTable(); err != nil || len(w.changes) == 0 {
		return w.tables, err
	}
	directory := w.tables.directory
	w.tables.files = append(w.tables.files, w.newTables...)
	err := errors.Join(w.options.Step(), directory.CheckDescriptors(len(w.tables.files)+spareDescriptors), directory.Sync())
	if err == nil {
		err = w.tables.appendChangeSet(w.changes, w.options.Step)
	}
	if err == nil {
		w.newTables = nil
	}
	return w.tables, err
}

// close deletes the tables that were not committed.
func (w *tableWriter) close() {
	for _, file := range w.newTables {
		_ = w.tables.directory.Remove(file.getName()) // else Badger deletes it at the next open
	}
	w.allocators.Release()
}
