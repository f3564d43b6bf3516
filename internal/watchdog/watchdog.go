// Package watchdog keeps the broker within its memory and disk limits. It raises the
// memory alarm, logs the largest backlogs while the disk fills and, if configured,
// discards abandoned backlogs. The store raises the disk alarm itself, because only the
// store knows its write rate.
package watchdog

import (
	"iter"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Options are the dependencies and settings of a Watchdog.
type Options struct {
	Store *store.Store
	Log   zerolog.Logger
	// MemoryLimit is the bytes that the process may use. Zero is no limit.
	MemoryLimit int64
	// Backlogs yields the queues, sessions and shared groups.
	Backlogs iter.Seq[Backlog]
	// AbandonAfter is how long a session's client must have been offline, since
	// Start, before a disk alarm discards its backlog. Zero is never.
	AbandonAfter time.Duration
}

// Watchdog runs its checks on one goroutine, which owns all mutable fields.
type Watchdog struct {
	Options
	readMemoryUsage func() int64
	stop, done      chan struct{}
	startedAt       clock.Time

	lastGCTime          time.Time // of the last collection that checkMemory forced
	wasOverThreshold    bool      // the previous check exceeded alarmPercent without raising the alarm
	isAlarmRaised       bool      // the watchdog clears only a memory alarm that it raised
	diskAlarmCheckCount int       // checks during the disk alarm since the last discard
	loggedLevelCount    int       // how many of fillLevels have been logged
}

// checkInterval is the period of the disk check, and the longest period of the memory
// check. Without an alarm, a check costs one system call and no allocation.
const checkInterval = time.Second

// Start starts a watchdog.
func Start(o Options) *Watchdog { return start(o, newMemoryGauge().read) }

func start(o Options, memoryInUse func() int64) *Watchdog {
	w := &Watchdog{Options: o, readMemoryUsage: memoryInUse, stop: make(chan struct{}), done: make(chan struct{})}
	w.startedAt = o.Store.Clock().Now()
	go w.run()
	return w
}

func (w *Watchdog) run() {
	defer close(w.done)
	for tick, memoryTick := time.Tick(checkInterval), time.Tick(w.memoryInterval()); ; {
		select {
		case <-memoryTick:
			w.checkMemory()
		case <-tick:
			w.checkDisk()
		case <-w.stop:
			return
		}
	}
}

// Stop returns once the watchdog's goroutine has exited.
func (w *Watchdog) Stop() {
	close(w.stop)
	<-w.done
}
