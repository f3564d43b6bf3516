package store

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// faultyFS calls fault before each read, write and fsync of a file, and returns its error.
type faultyFS struct {
	FS
	fault atomic.Pointer[func(op string, offset, n int64) error]
}

func (d *faultyFS) setFault(fault func(op string, offset, n int64) error) { d.fault.Store(&fault) }

// failOperation makes one kind of operation return err. With nil, none fails.
func (d *faultyFS) failOperation(failing string, err error) {
	d.setFault(func(op string, _, _ int64) error {
		if op == failing {
			return err
		}
		return nil
	})
}

func (d *faultyFS) Open(name string, flag int) (File, error) {
	f, err := d.FS.Open(name, flag)
	return faultyFile{f, d}, err
}

type faultyFile struct {
	File
	disk *faultyFS
}

func (f faultyFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := (*f.disk.fault.Load())("read", offset, int64(len(p))); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}

func (f faultyFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := (*f.disk.fault.Load())("write", offset, int64(len(p))); err != nil {
		n, _ := f.File.WriteAt(p[:len(p)/2], offset)
		return n, err
	}
	return f.File.WriteAt(p, offset)
}

func (f faultyFile) Sync() error {
	if err := (*f.disk.fault.Load())("sync", 0, 0); err != nil {
		return err
	}
	return f.File.Sync()
}

func openFaultyStore(t testing.TB, options Options) (*testStore, *faultyFS) {
	options.Dir = t.TempDir()
	journalPath := filepath.Join(options.Dir, journal.DirectoryName)
	must.NoError(t, os.Mkdir(journalPath, vfs.DirectoryMode))
	disk := &faultyFS{FS: vfs.Dir(journalPath)}
	disk.failOperation("", nil)
	options.Journal = disk
	return openTestStore(t, options), disk
}

func TestFailedWriteOrFsyncIsNeverAcknowledged(t *testing.T) {
	for op, err := range map[string]error{"write": syscall.ENOSPC, "sync": syscall.EIO} {
		synctest.Test(t, func(t *testing.T) {
			s, disk := openFaultyStore(t, Options{})
			q := s.openQueue(1)
			disk.failOperation(op, err)
			position := s.publish(newMessage("retried"), true, q)
			s.Await(position, make(Signal))
			time.Sleep(10 * journal.RetryDelay)
			must.Equal(t, s.Synced(position), false)
			must.Equal(t, s.Alarms(), AlarmJournal)

			disk.failOperation("", nil)
			time.Sleep(2 * journal.RetryDelay)
			must.Equal(t, s.Synced(position), true)
			must.Equal(t, s.Backpressure(), BackpressureNone)
			s.crash()
			s.reopen()
			must.Equal(t, s.openQueue(1).drainPayloads(), []string{"retried"})
		})
	}
}

func TestSyncIntervalAcknowledgesBeforeFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 5 * time.Second
		s, disk := openFaultyStore(t, Options{SyncInterval: interval})
		var fsyncCount atomic.Int32
		disk.setFault(func(op string, _, _ int64) error {
			if op == "sync" {
				fsyncCount.Add(1)
			}
			return nil
		})
		q := s.openQueue(1)
		for range 40 {
			written := make(Signal)
			s.Await(s.publish(newMessage("message"), true, q), written)
			<-written
			time.Sleep(interval / 50)
		}
		must.Equal(t, fsyncCount.Load(), 0)
		time.Sleep(10 * interval)
		must.Equal(t, fsyncCount.Load(), 1)
		must.Equal(t, s.journal.Durable() >= s.LastDurablePosition(), true)
	})
}

func TestSyncIntervalRewritesAllBatchesAfterFailedFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := openFaultyStore(t, Options{SyncInterval: time.Hour})
		q := s.openQueue(1)
		must.NoError(t, s.Sync(s.publish(newMessage("fsynced"), true, q)))
		durableSize := s.Stats().JournalBytes
		for _, payload := range []string{"first batch", "second batch"} {
			written := make(Signal)
			s.Await(s.publish(newMessage(payload), true, q), written)
			<-written
		}
		// After a failed fsync, Linux may drop every page that was dirty.
		disk.setFault(func(op string, _, _ int64) error {
			if op != "sync" {
				return nil
			}
			disk.failOperation("", nil)
			must.Do(os.Truncate(s.globFiles(segmentGlob)[0], durableSize))
			return syscall.EIO
		})
		must.Equal(t, IsUnavailable(s.Sync(s.LastDurablePosition())), true)
		for _, expected := range []string{"fsynced", "first batch"} { // read before the retry
			_, payload, _ := q.takeNext()
			must.Equal(t, payload, expected)
		}
		s.crash()
		s.reopen()
		must.Equal(t, s.openQueue(1).drainPayloads(), []string{"fsynced", "first batch", "second batch"})
		must.Equal(t, s.Stats().Damage, nil)
	})
}

func TestUnwritableJournalBlocksNeitherSyncNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := openFaultyStore(t, Options{SyncInterval: time.Second})
		disk.failOperation("write", syscall.EIO)
		position := s.Set(Key{Kind: KindUser}, []byte("user"))
		s.ScheduleMaintenance()
		must.Equal(t, errors.Is(s.Sync(position), syscall.EIO), true)
		must.Equal(t, IsUnavailable(s.RunMaintenance()), true)
		time.Sleep(time.Minute)
		must.Equal(t, s.Alarms(), AlarmJournal)
		closed := s.Store
		s.Store = nil
		must.Equal(t, errors.Is(closed.Close(), syscall.EIO), true)
		must.Equal(t, IsUnavailable(closed.Sync(position)), true)
	})
}

// closableWaker is a connection as the store sees it.
type closableWaker struct {
	isClosed, wasWoken atomic.Bool
	_                  [64]byte // keeps it out of the allocator's shared blocks
}

func (w *closableWaker) Wake()          { w.wasWoken.Store(true) }
func (w *closableWaker) IsClosed() bool { return w.isClosed.Load() }

func TestClosedWakersAreReleasedWhileJournalIsUnwritable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := openFaultyStore(t, Options{})
		disk.failOperation("write", syscall.EIO)
		position := s.Set(Key{Kind: KindUser}, []byte("user"))
		must.Equal(t, IsUnavailable(s.Sync(position)), true)
		open, closed := new(closableWaker), new(closableWaker)
		for _, waker := range []Waker{open, closed} {
			s.Await(position, waker)
			must.Equal(t, s.AwaitBackpressureChange(BackpressureAlarm, waker), true)
		}
		closed.isClosed.Store(true)
		reference := weak.Make(closed)
		time.Sleep(2 * journal.RetryDelay)
		runtime.GC()
		must.Equal(t, reference.Value() == nil, true)
		disk.failOperation("", nil)
		must.WaitUntil(t, "the open waker is woken", open.wasWoken.Load)
	})
}
