package store

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// smallDisk simulates a disk with the data directory and otherBytes of other files.
type smallDisk struct {
	otherBytes, freeInodes atomic.Int64
}

const smallDiskSize = 64 << 20

func openOnSmallDisk(t *testing.T) (*testStore, *smallDisk) {
	d, dir := new(smallDisk), t.TempDir()
	d.freeInodes.Store(1000)
	s := openTestStore(t, Options{Dir: dir, SegmentSize: 1 << 20, DiskSpace: func() (Space, error) {
		used := d.otherBytes.Load()
		for _, directory := range []vfs.Dir{vfs.Dir(dir + "/" + journal.DirectoryName), vfs.Dir(dir + "/" + reserveDirectoryName)} {
			sizes, _ := directory.List()
			for _, size := range sizes {
				used += size
			}
		}
		return Space{Total: smallDiskSize, Free: max(smallDiskSize-used, 0), FreeInodes: d.freeInodes.Load()}, nil
	}})
	time.Sleep(2 * monitorInterval) // until the reserve is created
	return s, d
}

// publishUntilAlarm returns the number of messages that it published.
func (s *testStore) publishUntilAlarm(q *testQueue) (messageCount int) {
	for m := newMessage(strings.Repeat("x", 256<<10)); s.Backpressure() != BackpressureAlarm; messageCount++ {
		must.NoError(s.t, s.Sync(s.publish(m, true, q)))
	}
	return messageCount
}

func TestDiskAlarmIsRaisedAndCleared(t *testing.T) {
	for name, openStore := range map[string]func(*testing.T) *testStore{
		"small disk": func(t *testing.T) *testStore {
			s, _ := openOnSmallDisk(t)
			return s
		},
		"quota": func(t *testing.T) *testStore {
			s := openTestStore(t, Options{Quota: smallDiskSize})
			time.Sleep(2 * monitorInterval)
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := openStore(t)
				q := s.openQueue(1)
				messageCount := s.publishUntilAlarm(q)
				must.Equal(t, s.Alarms(), AlarmDisk)
				usage, err := s.DiskUsage()
				must.NoError(t, err)
				must.Equal(t, usage.Used > smallDiskSize/2 && usage.Used < smallDiskSize, true)
				must.Equal(t, len(q.drainPayloads()), messageCount)
				time.Sleep(2 * checkpointDelay)
				must.Equal(t, s.Backpressure(), BackpressureNone)
			})
		})
	}
}

func TestLowInodesRaiseDiskAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := openOnSmallDisk(t)
		for _, c := range []struct {
			inodes int64
			alarms Alarm
		}{{marginInodes - 1, AlarmDisk}, {1000, 0}} {
			disk.freeInodes.Store(c.inodes)
			time.Sleep(2 * monitorInterval)
			must.Equal(t, s.Alarms(), c.alarms)
		}
	})
}

func TestStoreStartsAndDrainsOnFullDisk(t *testing.T) {
	for name, extraBytes := range map[string]int64{"with its reserve": 0, "with the reserve used up": smallDiskSize} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, disk := openOnSmallDisk(t)
				messageCount := s.publishUntilAlarm(s.openQueue(1))
				s.crash()
				space, err := s.options.DiskSpace()
				must.NoError(t, err)
				disk.otherBytes.Store(space.Free + extraBytes)
				s.reopen()
				must.Equal(t, s.checkpointer.getDB().IsInMemory(), extraBytes > 0)
				must.Equal(t, s.Backpressure(), BackpressureAlarm)
				q := s.openQueue(1)
				must.Equal(t, len(q.drainPayloads()), messageCount)

				disk.otherBytes.Store(space.Free)
				time.Sleep(4 * maxRetryDelay)
				must.Equal(t, s.Backpressure(), BackpressureNone)
				must.Equal(t, s.checkpointer.getDB().IsInMemory(), false)
				s.publishAll(q, "after")
				s.crash()
				s.reopen()
				must.Equal(t, s.openQueue(1).drainPayloads(), []string{"after"})
				must.Equal(t, s.Stats().Damage, nil)
			})
		})
	}
}

func TestFailedCheckpointIsRetried(t *testing.T) {
	for failingStep := range int32(3) {
		synctest.Test(t, func(t *testing.T) {
			var steps atomic.Int32
			s := openTestStore(t, Options{MaxDirtyBytes: 1 << 10, Step: func() error {
				if steps.Add(-1) == 0 {
					return errors.New("simulated disk error")
				}
				return nil
			}})
			steps.Store(failingStep + 1)
			payloads := makePayloads(0, 1000, 0)
			s.publishAll(s.openQueue(1), payloads...)
			synctest.Wait()
			must.Equal(t, s.Alarms(), AlarmCheckpoint)
			time.Sleep(2 * journal.RetryDelay)
			must.Equal(t, s.Backpressure(), BackpressureNone)
			s.crash()
			s.reopen()
			must.Equal(t, s.openQueue(1).drainPayloads(), payloads)
			must.Equal(t, s.Stats().Damage, nil)
		})
	}
}

func TestReserveIsKeptIfItCannotSatisfyRequest(t *testing.T) {
	d := &diskMonitor{reserve: diskReserve{directory: vfs.Dir(t.TempDir()), fileCount: maxReserveFiles}}
	d.readSpace = func() (Space, error) {
		return Space{Free: int64(maxReserveFiles-d.reserve.fileCount) * maxReserveFileBytes, FreeInodes: 1 << 20}, nil
	}
	must.Equal(t, errors.Is(d.ensureSpace(maxReserveFiles*maxReserveFileBytes), vfs.ErrNoSpace), true)
	must.Equal(t, d.reserve.fileCount, maxReserveFiles)
	must.NoError(t, d.ensureSpace(checkpoint.HeadroomBytes))
	must.Equal(t, d.reserve.fileCount, maxReserveFiles-checkpoint.HeadroomBytes/maxReserveFileBytes)
}

func TestRecoveryFallsBackToMemoryWhenDiskFillsUp(t *testing.T) {
	s := openTestStore(t, Options{})
	s.publishAll(s.openQueue(1), "kept")
	s.crash()
	var isFull atomic.Bool
	isFull.Store(true)
	s.options.Step = func() error { // the free space was sufficient when it was checked
		if isFull.Swap(false) {
			return vfs.ErrNoSpace
		}
		return nil
	}
	s.reopen()
	must.Equal(t, s.openQueue(1).drainPayloads(), []string{"kept"})
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.checkpointer.getDB().IsInMemory(), false)
	must.Equal(t, s.Stats().Damage, nil)
}
