package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

const (
	compactionTempDirectory = "state.new"
	// minLevel0Tables is the least number of new tables that causes a compaction.
	minLevel0Tables = 8
)

// setKilobyteRecords stores count records that repeat letter.
func (s *testStore) setKilobyteRecords(count int, letter string) {
	for key := range uint64(count) {
		s.Set(Key{KindUser, 0, key}, []byte(strings.Repeat(letter, 1000)))
	}
}

func TestInterruptedCompactionCausesNoDamage(t *testing.T) {
	const recordCount = 600 // two tables
	errKilled, observedStates := errors.New("killed"), map[string]bool{}
	for allowedSteps := int64(0); ; allowedSteps++ {
		var remainingSteps atomic.Int64
		remainingSteps.Store(1 << 30)
		s := openTestStore(t, Options{Step: func() error {
			if remainingSteps.Add(-1) < 0 {
				return errKilled
			}
			return nil
		}})
		s.setKilobyteRecords(recordCount, "a")
		s.publishAll(s.openQueue(7), "first", "second")
		must.NoError(t, s.RunMaintenance())
		s.maintenance.mu.Lock()
		remainingSteps.Store(allowedSteps)
		err := s.checkpointer.getDB().Compact(&s.checkpointer.viewLock)
		s.maintenance.mu.Unlock()
		s.crash()
		directoryNames := ""
		for _, path := range s.globFiles("state*") {
			directoryNames += " " + filepath.Base(path)
		}
		observedStates[directoryNames] = true
		must.NoError(t, os.MkdirAll(filepath.Join(s.options.Dir, compactionTempDirectory, "left by a kill"), vfs.DirectoryMode))

		report, checkErr := Check(s.options.Dir)
		must.NoError(t, checkErr)
		must.Equal(t, report.Damage, nil)
		remainingSteps.Store(1 << 30)
		s.reopen()
		must.Equal(t, s.Stats().Damage, nil)
		must.Equal(t, len(s.globFiles("state*")), 1)
		must.Equal(t, len(s.loadRecords(KindUser)), recordCount)
		must.Equal(t, s.openQueue(7).drainPayloads(), []string{"first", "second"})
		s.closeStore()
		if !errors.Is(err, errKilled) {
			must.NoError(t, err)
			break
		}
	}
	must.Equal(t, observedStates, map[string]bool{" state": true, " state state.next": true, " state.next": true})
}

func TestCompactionWaitsForDiskSpace(t *testing.T) {
	var freeBytes atomic.Int64
	freeBytes.Store(checkpoint.HeadroomBytes + 100<<10) // for checkpoints, but not for a copy
	s := openTestStore(t, Options{DiskSpace: func() (Space, error) { return Space{Total: 1 << 30, Free: freeBytes.Load(), FreeInodes: 1 << 20}, nil }})
	rewrite := func() (tableCount int) {
		s.setKilobyteRecords(1000, "a")
		s.maintenance.mu.Lock()
		defer s.maintenance.mu.Unlock()
		must.NoError(t, s.maintenance.writeCheckpoint(false))
		tableCount, _ = s.countTables()
		return tableCount
	}
	for range minLevel0Tables {
		rewrite()
	}
	must.Equal(t, rewrite() > 2*minLevel0Tables, true)
	freeBytes.Store(1 << 30)
	minTableCount := rewrite()
	for range minLevel0Tables {
		minTableCount = min(minTableCount, rewrite())
	}
	must.Equal(t, minTableCount < minLevel0Tables/2, true)
	must.Equal(t, s.Stats().Damage, nil)
}

func TestFailingCompactionDoesNotBlockReclaim(t *testing.T) {
	dir, failureCount := t.TempDir(), 0
	s := openTestStore(t, Options{Dir: dir, SegmentSize: 4 << 10, CompactEvery: 1, Step: func() error {
		if _, err := os.Stat(filepath.Join(dir, compactionTempDirectory)); err != nil {
			return nil
		}
		failureCount++
		return syscall.EDQUOT
	}})
	q := s.openQueue(1)
	for _, payload := range makePayloads(0, 20, 2000) {
		must.NoError(t, s.Sync(s.publish(newMessage(payload), true, q)))
	}
	q.drainPayloads()
	s.publishAll(q, "kept")
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, len(s.globFiles("journal/*.seg")) <= 2, true)
	s.crash()
	s.reopen()
	must.Equal(t, failureCount >= 3, true)
	must.Equal(t, len(s.globFiles("state*")), 1)
	must.Equal(t, s.openQueue(1).drainPayloads(), []string{"kept"})
}

func TestBackupIsConsistentDuringCompaction(t *testing.T) {
	var onStep atomic.Pointer[func()]
	s := openTestStore(t, Options{Step: func() error {
		if action := onStep.Load(); action != nil {
			(*action)()
		}
		return nil
	}})
	s.setKilobyteRecords(10, "a")
	s.publishAll(s.openQueue(1), "kept")
	must.NoError(t, s.RunMaintenance())
	backup, err := s.NewBackup()
	must.NoError(t, err)
	var archives []*bytes.Buffer
	onStep.Store(new(func() {
		archives = append(archives, new(bytes.Buffer))
		err = errors.Join(err, backup.Write(archives[len(archives)-1]))
	}))
	s.maintenance.mu.Lock()
	compactErr := s.checkpointer.getDB().Compact(&s.checkpointer.viewLock)
	onStep.Store(nil)
	s.maintenance.mu.Unlock()
	backup.Close()
	must.NoError(t, errors.Join(err, compactErr))
	must.Equal(t, len(archives) >= 5, true)
	for _, archive := range archives {
		report, err := Restore(t.Context(), t.TempDir(), archive)
		must.NoError(t, err)
		must.Equal(t, []int{report.Records[KindUser], int(report.Messages), len(report.Damage)}, []int{10, 1, 0})
	}

	// The next start would replace the restored checkpoint with this directory.
	dir := t.TempDir()
	must.NoError(t, os.Mkdir(filepath.Join(dir, checkpoint.CompactedDirectoryName), vfs.DirectoryMode))
	_, err = Restore(t.Context(), dir, new(bytes.Buffer))
	must.ErrorContains(t, err, "has a store already")
}

func TestInMemoryCheckpointIsCompacted(t *testing.T) {
	s := openTestStore(t, Options{})
	s.closeStore()
	s.options.DiskSpace = func() (Space, error) { return Space{Total: 1 << 30, FreeInodes: 1 << 20}, nil }
	s.reopen()
	for _, letter := range strings.Split("abcdefghijklmnop", "") {
		s.setKilobyteRecords(1000, letter)
		s.maintenance.mu.Lock()
		err := s.maintenance.writeCheckpoint(false)
		size := s.checkpointer.getDB().TableBytes()
		s.maintenance.mu.Unlock()
		must.NoError(t, err)
		must.Equal(t, size < 8<<20, true)
	}
	must.Equal(t, s.checkpointer.getDB().IsInMemory(), true)
	must.Equal(t, s.loadRecords(KindUser)[999], strings.Repeat("p", 1000))
}
