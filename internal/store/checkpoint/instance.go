package checkpoint

import (
	"fmt"
	"math"
	"runtime/debug"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/rs/zerolog"
)

// instance is one opening of Badger. On disk it is read-only, so its tables and
// their mappings do not change until it is closed.
type instance struct {
	badger *badger.DB
	tables tableSet // empty in memory
	// newestVersion is the highest version of any key, committed or not.
	newestVersion uint64
	// compactedTableCount is the number of tables that a compaction in memory produced.
	compactedTableCount int
	resident            residentTracker
}

// newBadgerOptions keeps Badger small, and turns its compaction off. An empty
// directory means memory.
func newBadgerOptions(directory string, logger zerolog.Logger) badger.Options {
	o := badger.DefaultOptions(directory).WithInMemory(directory == "").WithReadOnly(directory != "").
		WithBypassLockGuard(true). // the store locks the data directory, and two instances overlap
		WithMemTableSize(maxTableInput).WithNumMemtables(1).
		WithBlockSize(blockSize).WithBaseTableSize(int64(computeBuilderSize(maxTableInput))).
		WithNumCompactors(0).WithNumLevelZeroTablesStall(math.MaxInt32).
		WithCompression(options.None).WithBlockCacheSize(0).WithIndexCacheSize(0).
		WithValueThreshold(2 * blockSize). // the value log stays empty
		WithDetectConflicts(false).WithMetricsEnabled(false).
		WithChecksumVerificationMode(options.OnBlockRead).
		WithLogger(badgerLogger{logger})
	o.TableSizeMultiplier = 1
	return o
}

// openInstance opens Badger on tables, which also deletes the files of unlisted tables.
func openInstance(tables tableSet, logger zerolog.Logger) (_ *instance, err error) {
	if err := tables.checkFooters(); err != nil {
		return nil, err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer recoverTablePanic(&err, new(false))
	db, err := badger.OpenManaged(newBadgerOptions(string(tables.directory), logger))
	if err != nil {
		return nil, err
	}
	opened := &instance{badger: db, tables: tables, newestVersion: db.MaxVersion()}
	opened.resident.mappings = findMappings(db)
	opened.resident.releasePages()
	return opened, nil
}

func openMemoryInstance(logger zerolog.Logger) (*instance, error) {
	db, err := badger.OpenManaged(newBadgerOptions("", logger))
	return &instance{badger: db}, err
}

// tableStats describes the tables of an instance.
type tableStats struct {
	count int
	// level0Count tables were written since the last compaction. Each read searches all of them.
	level0Count int
	size        int64
}

func (in *instance) getTableStats() (stats tableStats) {
	levels := in.badger.Levels()
	for _, level := range levels {
		stats.count += level.NumTables
		stats.size += level.Size
	}
	stats.level0Count = levels[0].NumTables - in.compactedTableCount
	return stats
}

type badgerLogger struct{ zerolog.Logger }

func (l badgerLogger) Errorf(format string, args ...any) {
	l.Error().Str("detail", strings.TrimSpace(fmt.Sprintf(format, args...))).Msg("Badger reports an error")
}
func (badgerLogger) Warningf(string, ...any) {}
func (badgerLogger) Infof(string, ...any)    {}
func (badgerLogger) Debugf(string, ...any)   {}
