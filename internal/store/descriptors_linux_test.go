package store

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// spareDescriptors must remain free beside those of a checkpoint.
const spareDescriptors = 32

// exhaustDescriptors opens files until freeCount descriptors remain. release closes them.
func exhaustDescriptors(t *testing.T, freeCount int) (release func()) {
	var limit syscall.Rlimit
	must.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 512, Max: limit.Max}))
	var openFiles []*os.File
	for file, err := os.Open(os.DevNull); err == nil; file, err = os.Open(os.DevNull) {
		openFiles = append(openFiles, file)
	}
	for _, file := range openFiles[:freeCount] {
		must.NoError(t, file.Close())
	}
	return func() {
		must.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		for _, file := range openFiles[freeCount:] {
			must.NoError(t, file.Close())
		}
	}
}

func TestCheckpointFailsCleanlyWithoutDescriptors(t *testing.T) {
	const recordCount = 4000 // eight tables
	for _, freeCount := range []int{0, 2, spareDescriptors + 2} {
		s := openTestStore(t, Options{MaxDirtyBytes: 1 << 30})
		s.setKilobyteRecords(recordCount, "a")
		must.NoError(t, s.Sync(s.LastDurablePosition()))
		release := exhaustDescriptors(t, freeCount)
		err := s.RunMaintenance()
		release()
		must.Equal(t, errors.Is(err, syscall.EMFILE), true)
		must.NoError(t, s.RunMaintenance())
		must.Equal(t, len(s.loadRecords(KindUser)), recordCount)
		must.Equal(t, s.Stats().Damage, nil)
		s.closeStore()
	}
}

func TestDescriptorsSufficeForCheckpointsAndCompaction(t *testing.T) {
	s := openTestStore(t, Options{MaxDirtyBytes: 1 << 30})
	s.setKilobyteRecords(8000, "a")
	must.NoError(t, s.RunMaintenance())
	wasCompacted := false
	for _, letter := range []string{"b", "c", "d", "e"} {
		s.setKilobyteRecords(3500, letter) // about the most that one checkpoint receives
		must.NoError(t, s.Sync(s.LastDurablePosition()))
		openCount, _ := s.countTables()
		release := exhaustDescriptors(t, s.MaxDescriptors()-openCount+spareDescriptors)
		err := s.RunMaintenance()
		release()
		must.NoError(t, err)
		count, _ := s.countTables()
		wasCompacted = wasCompacted || count < openCount
	}
	must.Equal(t, wasCompacted, true)
}
