package watchdog

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/wrenmq/wrenmq/internal/store"
)

// Percentages of the memory limit. The memory above gcLimitPercent is left for the
// program's code, and for the kernel's socket buffers and page cache.
const (
	gcLimitPercent   = 80
	alarmPercent     = 72
	lowMemoryPercent = 40 // above this the store buffers fewer changes in memory
)

// LimitHeap sets the Go runtime's soft memory limit from limit, unless GOMEMLIMIT is
// set. It affects the whole process, so only package main calls it.
func LimitHeap(limit int64) {
	if limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 100 * gcLimitPercent)
	}
}

// memoryGauge measures the memory that a garbage collection cannot free.
type memoryGauge []metrics.Sample

func newMemoryGauge() memoryGauge {
	return memoryGauge{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"},
	}
}

func (g memoryGauge) read() (bytes int64) {
	metrics.Read(g)
	for _, sample := range g {
		bytes += int64(sample.Value.Uint64())
	}
	return bytes
}

// alarmCheckInterval is the period of the checks during a memory alarm, and so its
// minimum duration. The alarm has no lower threshold for clearing: that would block
// publishers permanently if steady-state usage lay between the two thresholds.
const alarmCheckInterval = 5 * time.Second

// memoryInterval returns the period of the memory check, or zero without a limit. It is
// proportional to the limit, so that publishers cannot exhaust the memory above
// alarmPercent between two checks.
func (w *Watchdog) memoryInterval() time.Duration {
	const perMegabyte = 2 * time.Millisecond
	if w.MemoryLimit == 0 {
		return 0
	}
	return min(time.Duration(max(w.MemoryLimit>>20, 32))*perMegabyte, checkInterval)
}

func (w *Watchdog) checkMemory() {
	raised, threshold, used := w.isAlarmRaised, w.MemoryLimit/100*alarmPercent, w.readMemoryUsage()
	w.Store.SetLowMemory(used > w.MemoryLimit/100*lowMemoryPercent)
	wasOver := w.wasOverThreshold
	w.wasOverThreshold = false
	if raised && time.Since(w.lastGCTime) < alarmCheckInterval || !raised && used <= threshold {
		return
	}
	// The last collection may have measured a burst, and blocked publishers may not allocate
	// enough to trigger another.
	runtime.GC()
	w.lastGCTime = time.Now()
	switch used := w.readMemoryUsage(); {
	case !raised && used > threshold && used <= w.MemoryLimit/100*gcLimitPercent && !wasOver:
		w.wasOverThreshold = true // it may be Badger's temporary buffer for writing one table
	case !raised && used > threshold:
		w.Log.Warn().Int64("used_bytes", used).Int64("limit_bytes", w.MemoryLimit).
			Msg("memory alarm raised: publishers are blocked until usage falls")
		w.setMemoryAlarm(true)
		w.Store.ScheduleMaintenance() // changes that await a checkpoint take memory
	case raised && used <= threshold:
		w.Log.Info().Msg("memory alarm cleared")
		w.setMemoryAlarm(false)
	}
}

func (w *Watchdog) setMemoryAlarm(raised bool) {
	w.isAlarmRaised = raised
	w.Store.SetAlarm(store.AlarmMemory, raised)
}
