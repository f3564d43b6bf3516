package store

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

const (
	// defaultMaxDirtyBytes of changes in memory start a checkpoint, and twice as many
	// cause backpressure.
	defaultMaxDirtyBytes = 2 << 20
	// maxTailSegments of journal after the checkpoint start one, since a restart has to
	// replay them.
	maxTailSegments = 4

	// After checkpointDelay, changes get a checkpoint if they justify its flash wear, by
	// taking minDirtyBytes of memory or by freeing minFreedBytes of disk space.
	checkpointDelay = 5 * time.Second
	minDirtyBytes   = 128 << 10
	minFreedBytes   = 1 << 20

	// maxRetryDelay is the longest time between attempts at a checkpoint. Each attempt
	// that fails half way costs flash wear.
	maxRetryDelay = 8 * journal.RetryDelay
)

// maintenance decides when to write a checkpoint, and reclaims disk space after each.
// It runs on a goroutine of its own, so no client waits for it except by backpressure.
type maintenance struct {
	store         *Store
	segmentSize   int64
	maxDirtyBytes int

	signal      chan struct{} // run should check whether work is due
	timer       *time.Timer
	isTimerSet  bool // guarded by the memtable's lock
	isRequested atomic.Bool
	isMemoryLow atomic.Bool
	// activeCount counts the runs and the open backups.
	activeCount    atomic.Int32
	maxDescriptors atomic.Int64

	// mu admits one writer to the checkpointer, and guards the fields below it.
	mu sync.Mutex
	// relocatedSegments ensures that a damaged segment is relocated only once.
	relocatedSegments map[Position]bool
	// While backupCount is positive, no file of the journal is deleted or replaced.
	backupCount int
}

func (m *maintenance) init(s *Store, options Options) {
	m.store = s
	m.segmentSize, m.maxDirtyBytes = options.SegmentSize, options.MaxDirtyBytes
	m.signal = make(chan struct{}, 1)
	m.timer = time.NewTimer(checkpointDelay)
	m.timer.Stop()
	m.relocatedSegments = map[Position]bool{}
}

// SetLowMemory says whether memory is low. Checkpoints then come sooner, at some cost in
// flash wear and speed.
func (s *Store) SetLowMemory(isMemoryLow bool) { s.maintenance.isMemoryLow.Store(isMemoryLow) }

// RunMaintenance writes a checkpoint now, and reclaims what disk space it can. The store does
// this by itself whenever it justifies the flash wear.
func (s *Store) RunMaintenance() error { return s.maintenance.runOnce() }

// ScheduleMaintenance has RunMaintenance called in the background.
func (s *Store) ScheduleMaintenance() { s.maintenance.requestRun() }

// MaxDescriptors is how many file descriptors the checkpoint's tables may take by the end
// of the next checkpoint.
func (s *Store) MaxDescriptors() int { return int(s.maintenance.maxDescriptors.Load()) }

// sendSignal makes run check whether work is due.
func (m *maintenance) sendSignal() {
	select {
	case m.signal <- struct{}{}:
	default:
	}
}

func (m *maintenance) requestRun() {
	m.isRequested.Store(true)
	m.sendSignal()
}

func (m *maintenance) isReclaimPending() bool {
	return m.isRequested.Load() || m.activeCount.Load() > 0
}

// computeDirtyLimit returns the memory for changes at which a checkpoint is due.
func (m *maintenance) computeDirtyLimit() int {
	if m.isMemoryLow.Load() {
		return m.maxDirtyBytes / 8
	}
	// Each consumer adds capacity for a few messages in flight. A wide fan-out would
	// otherwise be checkpointed just before its acknowledgements undo it.
	const readersPerDoubling = 4096
	return m.maxDirtyBytes + m.maxDirtyBytes/readersPerDoubling*int(m.store.headCaches.readerCount.Load())
}

// hasTailSegments reports whether count segments of journal follow the last checkpoint.
// The memtable's lock is held.
func (m *maintenance) hasTailSegments(count int64) bool {
	return int64(m.store.journal.End()-m.store.memtable.dirty.start) >= count*m.segmentSize
}

// isCheckpointDue requires the memtable's lock.
func (m *maintenance) isCheckpointDue() bool {
	segmentCount := int64(maxTailSegments)
	if m.store.disk.isSpaceLow.Load() {
		segmentCount = 1
	}
	return m.store.memtable.dirty.estimateMemory() >= m.computeDirtyLimit() || m.hasTailSegments(segmentCount)
}

// onRecordAppended schedules the work that a new record calls for. The memtable's lock is held.
func (m *maintenance) onRecordAppended() {
	if !m.isTimerSet {
		m.isTimerSet = true
		m.timer.Reset(checkpointDelay)
	}
	if !m.isCheckpointDue() {
		return
	}
	m.sendSignal()
	s := m.store
	if s.memtable.dirty.estimateMemory() >= 2*m.computeDirtyLimit() || s.disk.isSpaceLow.Load() && m.hasTailSegments(2) {
		s.backpressure.setCause(causeDirtyState, true)
	}
}

// isRunDue reports whether to run now. hasTimerFired means that checkpointDelay has passed.
func (m *maintenance) isRunDue(hasTimerFired bool) bool {
	s := m.store
	s.memtable.Lock()
	defer s.memtable.Unlock()
	m.isTimerSet = m.isTimerSet && !hasTimerFired
	freesSpace := s.memtable.dirty.freedBytes >= minFreedBytes
	isWorthwhile := freesSpace || s.memtable.dirty.estimateMemory() >= minDirtyBytes || m.hasTailSegments(1)
	return m.isCheckpointDue() || m.needsRebuild() || s.backpressure.hasCause(causeDirtyState) ||
		hasTimerFired && isWorthwhile ||
		s.backpressure.hasCause(AlarmDisk) && (hasTimerFired || freesSpace)
}

// needsRebuild reports whether the checkpoint is damaged, or can move from memory to disk.
func (m *maintenance) needsRebuild() bool {
	db := m.store.checkpointer.getDB()
	return db.Damage() != nil || db.IsInMemory() && !m.store.backpressure.hasCause(AlarmDisk)
}

// run is the maintenance goroutine.
func (m *maintenance) run() {
	defer m.timer.Stop()
	for {
		hasTimerFired := false
		select {
		case <-m.signal:
		case <-m.timer.C:
			hasTimerFired = true
		case <-m.store.stop:
			return
		}
		isDue := m.isRunDue(hasTimerFired)
		if m.isRequested.Swap(false) || isDue {
			m.runUntilSuccess()
		}
	}
}

// runUntilSuccess also returns when the store stops.
func (m *maintenance) runUntilSuccess() {
	s := m.store
	for delay := journal.RetryDelay; ; {
		err := m.runOnce()
		if IsUnavailable(err) { // the journal has raised its own alarm
			if !m.waitForJournal() {
				return
			}
			continue
		}
		s.updateWriteAlarm(AlarmCheckpoint, "checkpoint", err)
		if err == nil || !s.sleepUnlessStopped(delay) {
			return
		}
		delay = min(2*delay, maxRetryDelay)
	}
}

// waitForJournal blocks until the journal is writable, or returns false when the store
// stops. It holds no lock, so that a backup can be made meanwhile.
func (m *maintenance) waitForJournal() bool {
	m.activeCount.Add(1)
	defer m.activeCount.Add(-1)
	s := m.store
	s.memtable.Lock()
	end := s.journal.End()
	s.memtable.Unlock()
	for {
		if err := s.Sync(end); !errors.Is(err, journal.ErrUnwritable) {
			return err == nil
		}
	}
}

// runOnce rebuilds the checkpoint if necessary, writes a new one, and reclaims space.
func (m *maintenance) runOnce() error {
	m.activeCount.Add(1)
	defer m.activeCount.Add(-1)
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.measureUsage()
	for isRetry := false; ; isRetry = true {
		if m.needsRebuild() {
			if err := m.store.checkpointer.rebuild(); err != nil {
				return err
			}
		}
		err := m.writeCheckpoint(false)
		if err == nil {
			err = m.reclaimSpace()
		}
		if isRetry || !errors.Is(err, checkpoint.ErrDamaged) {
			return err
		}
	}
}

// writeCheckpoint writes all changes so far to the checkpoint. m.mu is held.
func (m *maintenance) writeCheckpoint(isShutdown bool) error {
	s, c := m.store, &m.store.checkpointer
	if err := m.writeFrozenChanges(); err != nil { // those of a failed attempt
		return err
	}
	s.memtable.Lock()
	c.freezeChanges(s.journal.End(), s.timekeeper.readClocks(), isShutdown)
	s.backpressure.setCause(causeDirtyState, false)
	s.memtable.Unlock()
	s.backpressure.notifyWaiters()
	if err := m.writeFrozenChanges(); err != nil || isShutdown {
		return err
	}
	return c.compactIfDue()
}

func (m *maintenance) writeFrozenChanges() error {
	c := &m.store.checkpointer
	if c.frozen == nil {
		return nil
	}
	// A checkpoint must never include more than the journal has fsynced.
	if err := m.store.Sync(c.frozen.manifest.Position); err != nil {
		return err
	}
	return c.writeFrozenChanges()
}

// measureUsage updates the disk and descriptor figures. m.mu is held, or no goroutine runs yet.
func (m *maintenance) measureUsage() {
	db := m.store.checkpointer.getDB()
	m.maxDescriptors.Store(int64(db.MaxDescriptors(2 * defaultMaxDirtyBytes)))
	m.store.disk.measureFiles(db.Size())
}
