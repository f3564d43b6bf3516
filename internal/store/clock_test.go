package store

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

// settableClock advances with the test's fake time.
type settableClock struct{ offset atomic.Int64 }

func (c *settableClock) Now() time.Time      { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *settableClock) setTime(t time.Time) { c.offset.Store(int64(time.Until(t))) }

func TestWrongWallClockNeverAdvancesBrokerClock(t *testing.T) {
	today, epoch := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), time.Unix(0, 0)
	for name, c := range map[string]struct {
		// The wall clock at the start, set while idle, and after a crash.
		start, idle, restart time.Time
		elapsed              time.Duration
	}{
		"an hour off":                {today, today, today.Add(time.Hour), time.Hour},
		"booted in 1970":             {today, today, epoch, 0},
		"set while stopped":          {epoch, epoch, today, 0},
		"set from 1970 while idle":   {epoch, today, today.Add(time.Hour), time.Hour},
		"a stale clock corrected":    {today, today.AddDate(0, 1, 0), today.AddDate(0, 1, 0), 0},
		"stepped back, then forward": {today, today.Add(-time.Hour), today, 0},
		"booted with a random date":  {today, today, today.AddDate(70, 0, 0), 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var wall settableClock
				wall.setTime(c.start)
				s := openTestStore(t, Options{WallClock: wall.Now})
				start := s.Clock().Now()
				wall.setTime(c.idle)
				time.Sleep(2 * monitorInterval)
				s.crash()
				wall.setTime(c.restart)
				s.reopen()
				must.Equal(t, s.Clock().Now().Sub(start).Round(time.Minute), c.elapsed)
			})
		})
	}
}

func TestIdleClockIsStoredOnlyIfWallClockIsUnset(t *testing.T) {
	for start, writes := range map[time.Time]bool{time.Unix(0, 0): true, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC): false} {
		synctest.Test(t, func(t *testing.T) {
			var wall settableClock
			wall.setTime(start)
			s, disk := openFaultyStore(t, Options{WallClock: wall.Now})
			must.NoError(t, s.Sync(s.publish(newMessage("waits"), true, s.openQueue(1))))
			time.Sleep(time.Minute)
			var wrote atomic.Bool
			disk.setFault(func(string, int64, int64) error {
				wrote.Store(true)
				return nil
			})
			time.Sleep(time.Hour)
			must.Equal(t, wrote.Load(), writes)
			s.crash()
			s.reopen()
			must.Equal(t, s.Clock().Now().Sub(0) > time.Hour, true)
		})
	}
}
