package store

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// Backpressure says whether the store can accept more messages.
type Backpressure uint8

const (
	// BackpressureNone lets publishers continue.
	BackpressureNone Backpressure = iota
	// BackpressureTransient lasts until the disk has caught up. Stop reading from publishers.
	BackpressureTransient
	// BackpressureAlarm may last indefinitely. Defer publishes, and keep serving
	// acknowledgements and pings.
	BackpressureAlarm
)

// Alarm is a set of lasting reasons to block publishers.
type Alarm uint32

// The alarms.
const (
	// AlarmDisk is raised while disk space is low.
	AlarmDisk Alarm = 1 << iota
	// AlarmMemory is raised while memory is low.
	AlarmMemory
	// AlarmJournal is raised while the journal cannot be written.
	AlarmJournal
	// AlarmCheckpoint is raised while a checkpoint cannot be written.
	AlarmCheckpoint

	// The causes of BackpressureTransient share the bit set.
	causeJournalBuffer // journal.MaxPendingBytes await a write
	causeDirtyState    // too many changes await a checkpoint

	allAlarms = causeJournalBuffer - 1
)

// backpressure holds the current causes, and the wakers that wait for them to change.
type backpressure struct {
	causes atomic.Uint32

	mu      sync.Mutex
	waiters [BackpressureAlarm + 1][]Waker // by the level that they observed
}

func (b *backpressure) getLevel() Backpressure {
	switch causes := Alarm(b.causes.Load()); {
	case causes == 0:
		return BackpressureNone
	case causes&allAlarms == 0:
		return BackpressureTransient
	default:
		return BackpressureAlarm
	}
}

func (b *backpressure) hasCause(cause Alarm) bool { return Alarm(b.causes.Load())&cause != 0 }

// setCause may be called under any lock. After clearing a cause, call notifyWaiters.
func (b *backpressure) setCause(cause Alarm, isSet bool) {
	if isSet {
		b.causes.Or(uint32(cause))
	} else {
		b.causes.And(^uint32(cause))
	}
}

// notifyWaiters wakes the waiters whose level has changed. Neither an Owner nor the
// memtable may be locked.
func (b *backpressure) notifyWaiters() {
	b.mu.Lock()
	var ready []Waker
	for observed, level := BackpressureNone, b.getLevel(); observed <= BackpressureAlarm; observed++ {
		if observed != level {
			ready = append(ready, b.waiters[observed]...)
			b.waiters[observed] = nil
		}
	}
	b.mu.Unlock()
	for _, waker := range ready {
		waker.Wake()
	}
}

func (b *backpressure) setAlarm(alarm Alarm, isRaised bool) {
	b.setCause(alarm, isRaised)
	b.notifyWaiters()
}

// removeAbandonedWaiters keeps closed connections from accumulating during an alarm.
func (b *backpressure) removeAbandonedWaiters() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for level := range b.waiters {
		b.waiters[level] = slices.DeleteFunc(b.waiters[level], journal.IsAbandoned)
	}
}

// Backpressure is cheap enough to call before each publish.
func (s *Store) Backpressure() Backpressure { return s.backpressure.getLevel() }

// AwaitBackpressureChange wakes waker once, when the level is no longer observed, which is
// BackpressureTransient or BackpressureAlarm. If the level differs already, it returns
// false and does not wake waker.
func (s *Store) AwaitBackpressureChange(observed Backpressure, waker Waker) bool {
	b := &s.backpressure
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.getLevel() != observed {
		return false
	}
	b.waiters[observed] = append(b.waiters[observed], waker)
	return true
}

// IsJournalFull reports whether the journal cannot be written and its buffer is full.
// Work that AlarmJournal does not block, such as a new MQTT connection, must then be
// refused, since each change stays in memory.
func (s *Store) IsJournalFull() bool {
	return s.backpressure.hasCause(AlarmJournal) && s.backpressure.hasCause(causeJournalBuffer)
}

// Alarms returns the alarms that are raised.
func (s *Store) Alarms() Alarm { return Alarm(s.backpressure.causes.Load()) & allAlarms }

// SetAlarm raises or clears alarm.
func (s *Store) SetAlarm(alarm Alarm, isRaised bool) { s.backpressure.setAlarm(alarm, isRaised) }

// updateWriteAlarm keeps alarm raised for as long as writing component fails with err.
func (s *Store) updateWriteAlarm(alarm Alarm, component string, err error) {
	switch isRaised := s.backpressure.hasCause(alarm); {
	case err != nil && !isRaised:
		s.logger.Error().Err(err).Msgf("cannot write the %s; publishers are blocked until a retry succeeds", component)
		s.SetAlarm(alarm, true)
	case err == nil && isRaised:
		s.logger.Info().Msgf("the %s can be written again", component)
		s.SetAlarm(alarm, false)
	}
}
