package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// Report describes a stopped store as the next start would find it.
type Report struct {
	// Records counts the keyed records of each kind.
	Records map[Kind]int
	// Messages counts the intact messages, once for each list that they are in, and
	// PayloadBytes is their size.
	Messages, PayloadBytes int64
	// LostMessages are in a list, but cannot be read back.
	LostMessages uint64
	Segments     int
	JournalBytes int64
	// IsCleanShutdown means that the broker had shut down cleanly.
	IsCleanShutdown bool
	Damage          []Damage
}

// Check reads everything in the stopped store at path. It neither modifies nor migrates
// the store: recovery runs on a copy of the checkpoint.
func Check(path string) (Report, error) {
	report, err := checkDataDirectory(vfs.Dir(path))
	if err != nil {
		err = fmt.Errorf("data directory %s: %w", path, err)
	}
	return report, err
}

func checkDataDirectory(dataDir vfs.Dir) (Report, error) {
	if _, err := readFormatVersion(dataDir); err != nil {
		return Report{}, err
	}
	journalPath := dataDir.Path(journal.DirectoryName)
	if _, err := os.Stat(journalPath); err != nil {
		return Report{}, fmt.Errorf("it holds no store: %w", err)
	}
	lock, err := lockDataDirectory(dataDir)
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	tempPath, err := os.MkdirTemp("", "wrenmq-check-")
	if err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(tempPath)
	for _, name := range []string{checkpoint.DirectoryName, checkpoint.CompactedDirectoryName} {
		_ = os.CopyFS(filepath.Join(tempPath, name), os.DirFS(dataDir.Path(name))) // a failure is reported as damage
	}
	return recoverAndInspect(Options{Dir: tempPath, Journal: readOnlyFS{vfs.Dir(journalPath)}}, false)
}

// recoverAndInspect recovers a store, verifies every frame, and closes it again.
func recoverAndInspect(options Options, isFromBackup bool) (Report, error) {
	options.applyDefaults()
	s, result, err := openWithoutStarting(options, isFromBackup)
	if err != nil {
		return Report{}, err
	}
	report, err := s.buildReport()
	report.IsCleanShutdown = result.wasCleanShutdown
	return report, errors.Join(err, s.closeFiles())
}

func (s *Store) buildReport() (Report, error) {
	segments := s.files.Segments()
	var damagedRanges []journal.Range
	for _, segment := range segments {
		damaged, err := s.files.ScanSegment(segment, segment.Start, func(*journal.Scanner, journal.Frame, Position) error { return nil })
		if err != nil {
			return Report{}, err
		}
		damagedRanges = append(damagedRanges, damaged...)
	}
	report := Report{Records: map[Kind]int{}, Segments: len(segments)}
	countMessages := s.checkpointer.adaptPageVisitor(func(_ ID, _ pageRef, entries []entry) {
		for _, e := range entries {
			_, isDamaged := slices.BinarySearchFunc(damagedRanges, e.position, journal.Range.Compare)
			segment, isInSegment := s.files.FindSegment(e.position)
			if isDamaged || !isInSegment || e.position+Position(e.frameLength) > segment.End {
				s.reportLostMessage(e.position)
			} else {
				report.Messages++
				report.PayloadBytes += int64(e.payloadSize)
			}
		}
	})
	err := s.checkpointer.getDB().Verify(countMessages, func(key checkpoint.RecordKey) { report.Records[Kind(key.Kind)]++ })
	stats := s.Stats()
	report.LostMessages, report.Damage = stats.LostMessages, stats.Damage
	report.JournalBytes = stats.JournalBytes
	return report, err
}

// readOnlyFS discards all writes and reports success, so that recovery can run on it.
type readOnlyFS struct{ FS }

func (fs readOnlyFS) Open(name string, flag int) (File, error) {
	if flag&os.O_CREATE != 0 {
		return readOnlyFile{}, nil
	}
	file, err := fs.FS.Open(name, os.O_RDONLY)
	return readOnlyFile{file}, err
}

func (readOnlyFS) Rename(_, _ string) error { return nil }
func (readOnlyFS) Remove(string) error      { return nil }
func (readOnlyFS) Sync() error              { return nil }

type readOnlyFile struct{ File }

func (readOnlyFile) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }
func (readOnlyFile) Truncate(int64) error                      { return nil }
func (readOnlyFile) Sync() error                               { return nil }

func (f readOnlyFile) Close() error {
	if f.File == nil {
		return nil
	}
	return f.File.Close()
}
