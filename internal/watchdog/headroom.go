package watchdog

import "github.com/wrenmq/wrenmq/internal/store"

// MaxGrowthDuringAlarm is how much a count of subscriptions, queues or similar objects may grow during
// the memory alarm, which blocks only publishers. It lets a consumer that reconnects
// resume consuming.
const MaxGrowthDuringAlarm = 256

// IsMemoryAlarmRaised reports whether the memory alarm is raised.
func IsMemoryAlarmRaised(s *store.Store) bool { return s.Alarms()&store.AlarmMemory != 0 }

// AlarmGrowthLimit limits a count to Slack above its value at the start of the memory alarm. The
// lock that guards the count must guard the AlarmGrowthLimit too. The zero value is ready to
// use.
type AlarmGrowthLimit struct{ ceiling int }

// AllowsGrowth reports whether count may grow by more. Call it before each increase.
func (h *AlarmGrowthLimit) AllowsGrowth(s *store.Store, count, more int) bool {
	if !IsMemoryAlarmRaised(s) {
		h.ceiling = 0
		return true
	}
	if h.ceiling == 0 {
		h.ceiling = count + MaxGrowthDuringAlarm
	}
	return count+more <= h.ceiling
}
