package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// The checkpoint's subdirectories of the data directory.
const (
	DirectoryName = "state"
	// A compaction fills tempDirectoryName, and commits by renaming it to
	// CompactedDirectoryName, which then replaces DirectoryName.
	tempDirectoryName      = DirectoryName + ".new"
	CompactedDirectoryName = DirectoryName + ".next"
	quarantinePrefix       = DirectoryName + journal.DamagedSuffix
)

// OwnsDirectory reports whether name, in the data directory, belongs to this package.
func OwnsDirectory(name string) bool {
	return name == DirectoryName || name == tempDirectoryName || name == CompactedDirectoryName ||
		strings.HasPrefix(name, quarantinePrefix)
}

// FinishCompaction leaves one checkpoint directory, wherever a compaction has
// stopped. Call it before Open.
func FinishCompaction(options Options) error {
	dataDir := options.DataDir
	if err := os.RemoveAll(dataDir.Path(tempDirectoryName)); err != nil {
		return err
	}
	if _, err := os.Stat(dataDir.Path(CompactedDirectoryName)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, action := range []func() error{
		dataDir.Sync,
		func() error { return os.RemoveAll(dataDir.Path(DirectoryName)) },
		func() error { return dataDir.Rename(CompactedDirectoryName, DirectoryName) },
	} {
		if err := action(); err != nil {
			return err
		}
		if err := options.Step(); err != nil {
			return err
		}
	}
	return dataDir.Sync()
}

// maxQuarantined bounds the damaged checkpoints that are kept. They hold nothing
// that the journal lacks, and must not fill up failing flash.
const maxQuarantined = 3

// Quarantine renames the directory of a closed checkpoint, and returns its new name.
func Quarantine(dataDir vfs.Dir) (string, error) {
	formatName := func(age int) string {
		if age == 0 {
			return DirectoryName
		}
		return fmt.Sprint(quarantinePrefix, "-", age)
	}
	err := os.RemoveAll(dataDir.Path(formatName(maxQuarantined)))
	for age := maxQuarantined; age > 0 && err == nil; age-- {
		err = dataDir.Rename(formatName(age-1), formatName(age))
		if errors.Is(err, os.ErrNotExist) {
			err = nil
		}
	}
	return formatName(1), err
}

// Remove deletes the files of a closed checkpoint.
func Remove(dataDir vfs.Dir) error {
	var err error
	for _, name := range []string{tempDirectoryName, CompactedDirectoryName, DirectoryName} {
		err = errors.Join(err, os.RemoveAll(dataDir.Path(name)))
	}
	return err
}
