// Package store keeps everything that must outlive the process or does not fit in
// memory: keyed records, and lists of messages (Backlog and Index).
//
// Every change is appended to the journal, which holds the only copy of each
// message. A checkpoint holds the records and the lists' references to messages, so
// that start-up replays only the journal's tail. No method waits for the disk unless
// its comment says so.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

type (
	// Position is a byte offset in the journal. Zero means that there is nothing to wait for.
	Position = journal.Position
	// Waker is notified when an awaited event has happened. See [journal.Waker] for its rules.
	Waker = journal.Waker
	// FS is the directory that holds the journal.
	FS = vfs.FS
	// File is an open file of an FS.
	File = vfs.File
	// Space is the capacity and the free space of a file system.
	Space = vfs.Space
)

// Options configure a store. Only Dir is required.
type Options struct {
	Dir    string
	Logger zerolog.Logger

	// Quota limits the bytes in the data directory: near it, the disk alarm is raised.
	// Zero means no limit.
	Quota int64
	// SyncInterval, if set, makes a change count as Synced once it is written, and is
	// the time between fsyncs. A power cut then loses the changes of one interval.
	SyncInterval time.Duration

	// The rest is for tests, which need many small segments and checkpoints, power
	// cuts, full disks and wrong clocks.
	SegmentSize   int64
	MaxDirtyBytes int
	// CompactEvery forces a compaction after this many checkpoints.
	CompactEvery uint64
	Journal      FS
	// Step is called between the steps of a checkpoint, and its error aborts that.
	Step      func() error
	DiskSpace func() (Space, error)
	WallClock func() time.Time
}

// defaultSegmentSize is the unit in which disk space is reclaimed.
const defaultSegmentSize = 8 << 20

func (o *Options) applyDefaults() {
	dataDir := vfs.Dir(o.Dir)
	o.SegmentSize = cmp.Or(o.SegmentSize, defaultSegmentSize)
	o.MaxDirtyBytes = cmp.Or(o.MaxDirtyBytes, defaultMaxDirtyBytes)
	if o.Journal == nil {
		o.Journal = vfs.Dir(dataDir.Path(journal.DirectoryName))
	}
	if o.Step == nil {
		o.Step = func() error { return nil }
	}
	if o.DiskSpace == nil {
		o.DiskSpace = dataDir.DiskSpace
	}
	if o.WallClock == nil {
		o.WallClock = time.Now
	}
}

// Store is an open data directory.
//
// # States
//
// A Store is recovering inside Open, where one goroutine loads the checkpoint,
// replays the journal and writes a new checkpoint. It is then running until Close or
// Abandon. While it runs, any Alarm may be raised and cleared, and the checkpoint may
// be found damaged and rebuilt.
//
// # Invariants
//
//   - A change is appended to the journal and applied to the memtable under one lock,
//     so the memtable always equals the checkpoint plus the journal after it.
//   - A checkpoint never includes more than the journal has fsynced.
//   - A segment is deleted only if the checkpoint does not refer to it and the
//     snapshot includes it, so the checkpoint can always be rebuilt.
//
// # Locks
//
// They are taken in this order:
//
//  1. maintenance.mu, by whoever writes a checkpoint or deletes segments.
//  2. checkpointer.viewLock, shared while the checkpoint or a segment is read.
//  3. The lock of a backlog's Owner.
//  4. The memtable's lock, which is also the journal's append lock. It is never held
//     during disk I/O or a call to a Waker.
//
// The locks of the other components are internal to them, and none of the four is
// taken under one of those.
//
// # Goroutines
//
//   - journal.Writer.Run writes and fsyncs batches, and wakes the callers of Await.
//   - maintenance.run writes checkpoints and reclaims disk space.
//   - runMonitor checks the disk and the wall clock each second.
//   - runPeriodicSync exists only with Options.SyncInterval.
//   - Up to maxWorkers goroutines read messages, and exist only while there are reads.
type Store struct {
	logger   zerolog.Logger
	dataDir  vfs.Dir
	fileLock *flock.Flock

	files        *journal.Directory
	journal      *journal.Writer
	memtable     memtable
	checkpointer checkpointer
	maintenance  maintenance

	workers       workerPool
	headCaches    headCacheTotals
	largeMessages largeMessageCache

	backpressure backpressure
	disk         diskMonitor
	health       health
	timekeeper   timekeeper

	stop       chan struct{}
	goroutines sync.WaitGroup
}

// Open opens or creates a data directory, migrates it from an older format, and
// recovers its contents.
func Open(options Options) (*Store, error) {
	options.applyDefaults()
	s, _, err := openWithoutStarting(options, false)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", options.Dir, err)
	}
	s.timekeeper.start(s.memtable.lastClock, options.WallClock)
	s.writeWatermark(true)
	s.maintenance.measureUsage()
	s.goroutines.Go(func() { s.journal.Run(s.stop) })
	s.goroutines.Go(s.maintenance.run)
	s.goroutines.Go(s.runMonitor)
	if options.SyncInterval > 0 {
		s.goroutines.Go(func() { s.runPeriodicSync(options.SyncInterval) })
	}
	return s, nil
}

// openWithoutStarting recovers a store, and starts no goroutine. options has its
// defaults applied. A directory that was unpacked from a backup has no checkpoint yet.
func openWithoutStarting(options Options, isFromBackup bool) (*Store, recoveryResult, error) {
	if options.Quota != 0 && options.Quota < MinQuota {
		return nil, recoveryResult{}, fmt.Errorf("a quota of %d bytes is too small: the minimum is %d MiB", options.Quota, MinQuota>>20)
	}
	s := &Store{logger: options.Logger, dataDir: vfs.Dir(options.Dir), stop: make(chan struct{})}
	s.health.logger = options.Logger
	var err error
	if s.fileLock, err = claimDataDirectory(s.dataDir, options.Logger); err != nil {
		return nil, recoveryResult{}, err
	}
	if s.files, err = journal.OpenDirectory(options.Journal, s.health.reportDamage); err != nil {
		return nil, recoveryResult{}, errors.Join(err, s.fileLock.Close())
	}
	s.maintenance.init(s, options)
	s.disk.init(options, s.files, &s.backpressure, &s.maintenance)
	s.checkpointer = checkpointer{
		options: checkpoint.Options{
			DataDir: s.dataDir, Logger: s.logger, EnsureSpace: s.disk.ensureSpace, Step: options.Step, CompactEvery: options.CompactEvery,
		},
		files: s.files, memtable: &s.memtable, health: &s.health, maxDirtyBytes: options.MaxDirtyBytes,
	}
	result, err := s.checkpointer.recoverStore(options.SegmentSize, isFromBackup)
	if err != nil {
		return nil, result, errors.Join(err, s.checkpointer.closeDB(), s.fileLock.Close())
	}
	s.journal = journal.NewWriter(s.files, result.end, journal.WriterOptions{
		AppendLock:     &s.memtable.Mutex,
		SegmentSize:    options.SegmentSize,
		AckBeforeFsync: options.SyncInterval > 0,
		Observer:       (*journalObserver)(s),
	})
	return s, result, nil
}

// Close fsyncs everything and writes a checkpoint, so that the next start has nothing
// to replay. It makes one attempt, so a disk that returns errors cannot block it.
// Changes after the call are lost.
func (s *Store) Close() error {
	s.stopGoroutines()
	s.maintenance.mu.Lock()
	defer s.maintenance.mu.Unlock()
	err := s.journal.Flush()
	if err == nil {
		s.writeWatermark(true)
		if s.checkpointer.getDB().Damage() == nil { // else the next start rebuilds it
			err = s.maintenance.writeCheckpoint(true)
		}
	}
	return errors.Join(err, s.closeFiles())
}

// Abandon stops as a killed process does, and writes nothing more. It is for tests
// of recovery.
func (s *Store) Abandon() error {
	s.stopGoroutines()
	return s.closeFiles()
}

func (s *Store) stopGoroutines() {
	close(s.stop)
	s.goroutines.Wait()
	s.workers.close()
}

func (s *Store) closeFiles() error {
	s.journal.Close()
	return errors.Join(s.checkpointer.closeDB(), s.fileLock.Close())
}

// Signal is a Waker for one use.
type Signal chan struct{}

// Wake closes the channel.
func (c Signal) Wake() { close(c) }

// Synced reports whether the journal is fsynced through position or, with a sync
// interval, written that far.
func (s *Store) Synced(position Position) bool { return s.journal.IsCommitted(position) }

// Await wakes waker once position is Synced. Call it once for a batch of replies,
// not for each reply.
func (s *Store) Await(position Position, waker Waker) { s.journal.Await(position, waker) }

// Sync blocks until the journal is fsynced through position, whatever the sync
// interval. While the journal cannot be written, it returns an error within a
// second; the change is still written if the disk recovers.
func (s *Store) Sync(position Position) error { return s.journal.Sync(position) }

// IsUnavailable reports whether err means that the store is closed or cannot write
// its journal.
func IsUnavailable(err error) bool {
	return errors.Is(err, journal.ErrClosed) || errors.Is(err, journal.ErrUnwritable)
}

// LastDurablePosition returns the position of the last durable change. A reply that confirms state
// which an earlier request created, such as the reply to a duplicate, waits for it.
func (s *Store) LastDurablePosition() Position {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	return s.journal.LastDurableRecord()
}

// journalObserver is the Store as a journal.Observer.
type journalObserver Store

func (o *journalObserver) SetBufferFull(isFull bool) {
	o.backpressure.setCause(causeJournalBuffer, isFull)
}

func (o *journalObserver) OnFlushStart() { o.backpressure.notifyWaiters() }

func (o *journalObserver) OnWrite(end Position, duration time.Duration, err error) {
	o.health.recordWrite(duration)
	(*Store)(o).updateWriteAlarm(AlarmJournal, "journal", err)
	o.disk.onJournalWrite(end, err)
}

func (o *journalObserver) FreeSpace(err error) bool {
	return vfs.IsNoSpace(err) && o.disk.reserve.releaseFile(0)
}

func (s *Store) runPeriodicSync(interval time.Duration) {
	for s.sleepUnlessStopped(interval) {
		_ = s.Sync(s.LastDurablePosition()) // the journal raises its alarm and retries
	}
}

// monitorInterval is the time between checks of the free space and the wall clock.
// An idle store makes one system call for each.
const monitorInterval = time.Second

func (s *Store) runMonitor() {
	for s.sleepUnlessStopped(monitorInterval) {
		s.writeWatermark(false)
		s.disk.updateAlarm()
		s.disk.refillReserve()
		s.checkpointer.releaseIdleMemory()
		s.backpressure.removeAbandonedWaiters()
	}
}

// sleepUnlessStopped returns false if the store stops before duration has passed.
func (s *Store) sleepUnlessStopped(duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-s.stop:
		return false
	}
}
