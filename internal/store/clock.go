package store

import (
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

const (
	// minPlausibleWall, the start of 2026 in Unix milliseconds, distinguishes a wall
	// clock that was set from one that starts at a board's epoch.
	minPlausibleWall = 1_767_225_600_000
	// maxDowntime between two runs is accepted. A longer one is more likely a clock
	// that started at a random date.
	maxDowntime = clock.Time(366 * 24 * time.Hour / time.Millisecond)
	// After backwardStepTimeout of running, a wall clock that went back is accepted.
	backwardStepTimeout = clock.Time(24 * time.Hour / time.Millisecond)
	// minWallStep, in milliseconds, is the least step of the wall clock that is stored
	// at once. The next start would otherwise count it as downtime.
	minWallStep = 2000
	// idleClockInterval is how often an idle broker stores its clock, and only if the
	// wall clock could not measure the last downtime.
	idleClockInterval = clock.Time(time.Hour / time.Millisecond)
)

// timekeeper continues the broker's monotonic clock across restarts. It measures the
// downtime with the wall clock, and underestimates when in doubt, so that a wrong wall
// clock delays expiries. A wall clock that went back may be corrected while the broker
// is stopped, so stored readings continue from the latest time that it has shown.
type timekeeper struct {
	broker   *clock.Clock
	readWall func() time.Time
	// isWallUnset means that the wall clock was implausible at start-up, as on a board
	// without a battery.
	isWallUnset bool
	// lastWatermark belongs to the caller of Store.writeWatermark.
	lastWatermark journal.Watermark

	mu        sync.Mutex
	maxOffset journal.ClockReading // the reading with the highest Offset
}

// start resumes the broker's clock from the last stored reading.
func (t *timekeeper) start(last journal.ClockReading, readWall func() time.Time) {
	t.readWall = readWall
	now, wall := last.Broker+1, readWall().UnixMilli()
	downtime := clock.Time(wall - last.Wall)
	if last.Wall >= minPlausibleWall && downtime > 0 && downtime <= maxDowntime {
		now += downtime
	}
	t.isWallUnset = wall < max(minPlausibleWall, last.Wall)
	t.maxOffset = journal.ClockReading{Broker: now, Wall: max(wall, last.Wall)}
	t.broker = clock.New(now)
}

// readClocks returns a reading to store.
func (t *timekeeper) readClocks() journal.ClockReading {
	reading := journal.ClockReading{Broker: t.broker.Now(), Wall: t.readWall().UnixMilli()}
	t.mu.Lock()
	defer t.mu.Unlock()
	isBackwardStepAccepted := reading.Broker-t.maxOffset.Broker > backwardStepTimeout && reading.Wall >= minPlausibleWall
	if reading.Offset() >= t.maxOffset.Offset() || isBackwardStepAccepted {
		t.maxOffset = reading
	}
	if t.maxOffset.Wall >= minPlausibleWall {
		reading.Wall = int64(reading.Broker) + t.maxOffset.Offset()
	}
	return reading
}

// Clock returns the broker's clock, which continues across restarts.
func (s *Store) Clock() *clock.Clock { return s.timekeeper.broker }

func (s *Store) readWatermark() journal.Watermark {
	return journal.Watermark{Durable: s.journal.Durable(), Clock: s.timekeeper.readClocks()}
}

// writeWatermark stores the fsynced position and the clocks, if either is out of date
// or isForced. One goroutine at a time may call it.
func (s *Store) writeWatermark(isForced bool) {
	t := &s.timekeeper
	current, last := s.readWatermark(), t.lastWatermark
	wallStep := current.Clock.Offset() - last.Clock.Offset()
	isClockDue := max(wallStep, -wallStep) >= minWallStep || t.isWallUnset && current.Clock.Broker-last.Clock.Broker >= idleClockInterval
	if !isForced && !isClockDue && current.Durable == last.Durable {
		return
	}
	// After a failure the journal reports the disk, and the next call retries.
	if s.files.WriteWatermark(current, isClockDue) == nil {
		t.lastWatermark = current
	}
}
