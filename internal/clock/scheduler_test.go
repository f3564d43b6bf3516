package clock

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type targetFunc func(Time)

func (f targetFunc) Timeout(now Time) { f(now) }

func TestSchedulerFiresOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(New(1))
		var fired []Time
		record := targetFunc(func(now Time) { fired = append(fired, now) })
		var far, moved, stopped, again, late Timer
		century := s.Now().Add(100 * 365 * 24 * time.Hour)
		s.Set(&far, century, record)
		s.Set(&moved, 9000, record)
		s.Set(&stopped, 50, record)
		synctest.Wait()
		s.Set(&moved, 70, record)
		s.Stop(&stopped)
		s.Set(&again, 100, targetFunc(func(now Time) { s.Set(&again, now+5, record) }))
		time.Sleep(century.Sub(0))
		s.Close()
		s.Set(&late, s.Now(), record)
		time.Sleep(time.Second)
		if expected := []Time{70, 105, century}; !slices.Equal(fired, expected) {
			t.Errorf("fired at %v, expected %v", fired, expected)
		}
	})
}
