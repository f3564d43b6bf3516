package clock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestGracePeriodFollowsMissedHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1)
		time.Sleep(time.Hour)
		must.Equal(t, c.GraceEnd(c.Now()), 0) // detection has not started
		c.Heartbeat()
		time.Sleep(HeartbeatInterval)
		must.Equal(t, c.Heartbeat(), 0)

		time.Sleep(time.Hour)
		expected := c.Now().Add(maxGracePeriod)
		must.Equal(t, c.GraceEnd(c.Now()), expected)
		must.Equal(t, c.Heartbeat(), time.Hour)

		time.Sleep(minPause)
		must.Equal(t, c.Heartbeat(), minPause)
		must.Equal(t, c.GraceEnd(c.Now()), expected)
	})
}
