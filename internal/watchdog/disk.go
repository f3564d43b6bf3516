package watchdog

import (
	"cmp"
	"slices"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Backlog describes the pending messages of one queue, session, shared group or uplink.
type Backlog struct {
	Kind, VirtualHost, Name string
	Messages, Bytes         int64
	// OfflineSince and End are set for a session whose client is offline. End
	// discards its backlog if the client has been offline since before offlineBefore.
	OfflineSince clock.Time
	Discard      func(offlineBefore clock.Time) bool
}

// estimateDiskBytes overestimates the disk usage of a backlog, including the topics and
// properties that Bytes excludes.
func (b Backlog) estimateDiskBytes() int64 { return b.Bytes + 256*b.Messages }

// MarshalZerologObject implements zerolog.LogObjectMarshaler.
func (b Backlog) MarshalZerologObject(e *zerolog.Event) {
	e.Str(b.Kind, b.Name).Str("vhost", b.VirtualHost).Int64("messages", b.Messages).Int64("bytes", b.Bytes)
}

func compareBySizeDescending(a, b Backlog) int {
	return cmp.Compare(b.estimateDiskBytes(), a.estimateDiskBytes())
}

// fillLevels are the percentages of the journal's capacity at which the log lists
// the largest backlogs. The last is the alarm.
var fillLevels = []int64{50, 75, 90, 100}

const (
	// fillLevelHysteresis is how many percentage points below a level the usage must
	// fall before that level is logged again.
	fillLevelHysteresis = 20
	// loggedBacklogCount is the number of backlogs in that log line.
	loggedBacklogCount = 5
	// checksPerDiscard is the number of checks between discards during a disk alarm.
	// The delay lets consumers and the store free space first.
	checksPerDiscard = 5
)

func (w *Watchdog) checkDisk() {
	use, err := w.Store.DiskUsage()
	if err != nil {
		return // the store reports disk failures
	}
	percent := int64(100)
	if w.Store.Alarms()&store.AlarmDisk == 0 {
		w.diskAlarmCheckCount = 0
		percent = min(int64(100*float64(use.Journal)/(float64(use.Journal)+float64(max(use.BytesUntilAlarm, 1)))), 99)
	} else {
		w.diskAlarmCheckCount++
	}
	for w.loggedLevelCount > 0 && percent < fillLevels[w.loggedLevelCount-1]-fillLevelHysteresis {
		w.loggedLevelCount--
	}
	if reached, _ := slices.BinarySearch(fillLevels, percent+1); reached > w.loggedLevelCount {
		w.loggedLevelCount = reached
		w.logLargestBacklogs(percent, use)
	}
	if w.AbandonAfter > 0 && w.diskAlarmCheckCount >= checksPerDiscard && !use.IsReclaimPending {
		w.diskAlarmCheckCount = 0
		w.discardAbandonedBacklogs(use.BytesToClearAlarm())
	}
}

func (w *Watchdog) logLargestBacklogs(percent int64, use store.DiskUsage) {
	var largest []Backlog
	for b := range w.Backlogs {
		if i, _ := slices.BinarySearchFunc(largest, b, compareBySizeDescending); b.Messages > 0 && i < loggedBacklogCount {
			largest = slices.Insert(largest[:min(len(largest), loggedBacklogCount-1)], i, b)
		}
	}
	list := zerolog.Arr()
	for _, b := range largest {
		list.Object(b)
	}
	w.Log.Warn().Int64("percent", percent).Int64("spare_bytes", max(use.BytesUntilAlarm, 0)).Array("largest", list).
		Msg("backlogs are filling the disk")
}

// discardAbandonedBacklogs discards the largest backlogs of abandoned sessions
// until an estimated bytesToFree are freed. It discards none if all of them
// together are smaller than that.
func (w *Watchdog) discardAbandonedBacklogs(bytesToFree int64) {
	offlineBefore := w.Store.Clock().Now().Add(-w.AbandonAfter)
	if offlineBefore < w.startedAt {
		return // no client could connect while the broker was down, so that time does not count
	}
	var abandoned []Backlog
	var totalBytes int64
	for b := range w.Backlogs {
		if b.Discard != nil && b.Messages > 0 && b.OfflineSince < offlineBefore {
			abandoned = append(abandoned, b)
			totalBytes += b.estimateDiskBytes()
		}
	}
	if totalBytes < bytesToFree {
		return
	}
	slices.SortFunc(abandoned, compareBySizeDescending)
	for _, b := range abandoned {
		if bytesToFree > 0 && b.Discard(offlineBefore) {
			w.Log.Warn().EmbedObject(b).Msg("discarded the backlog of an abandoned session to free disk space")
			bytesToFree -= b.estimateDiskBytes()
			w.Store.ScheduleMaintenance()
		}
	}
}
