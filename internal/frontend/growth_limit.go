package frontend

import "github.com/wrenmq/wrenmq/internal/watchdog"

// AlarmGrowthLimit keeps a count within watchdog.MaxGrowthDuringAlarm of its value when the memory alarm was
// raised. The lock that guards the count guards it too. The zero value is ready.
type AlarmGrowthLimit struct{ watchdog.AlarmGrowthLimit }

// AllowsGrowth reports whether count may rise by increase. Call it before each increase.
func (h *AlarmGrowthLimit) AllowsGrowth(gate *Gate, count, increase int) bool {
	return h.AlarmGrowthLimit.AllowsGrowth(gate.store, count, increase)
}
