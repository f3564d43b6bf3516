package uplink

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/must"
)

func expectSentBetween(t *testing.T, u *Uplink, lowest, highest uint64) {
	t.Helper()
	synctest.Wait()
	if actual := u.Status().Sent; actual < lowest || actual > highest {
		t.Fatalf("sent %d messages, expected %d to %d", actual, lowest, highest)
	}
}

func TestDrainIsPacedOnlyWithoutBackpressure(t *testing.T) {
	for name, testCase := range map[string]struct {
		settings        Settings
		hasBackpressure bool
		expectedSent    uint64
	}{
		"default":      {expectedSent: minBurst + 2*defaultDrainRate},
		"drain_rate":   {settings: Settings{DrainRate: 400}, expectedSent: minBurst + 2*400},
		"backpressure": {hasBackpressure: true, expectedSent: 2000},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				u := newUnconnectedUplink(t, testCase.settings)
				enqueueMessages(u, 2000, "a", "")
				startSender(t, u, testCase.hasBackpressure, acceptOnly("a", upstream.Rejected))
				time.Sleep(2 * time.Second)
				expectSentBetween(t, u, testCase.expectedSent-5, testCase.expectedSent)
				must.WaitUntilEqual(t, func() int64 { return u.Status().Backlog }, 0)
			})
		})
	}
}

func TestDrainRateIsTwiceTheLiveRate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const liveRate, outageSeconds, drainSeconds = 150, 200, 10
		u := newUnconnectedUplink(t, Settings{})
		publishFor := func(seconds int) {
			for range seconds {
				enqueueMessages(u, liveRate, "a", "")
				time.Sleep(time.Second)
			}
		}
		publishFor(outageSeconds)
		startSender(t, u, false, acceptOnly("a", upstream.Rejected))
		publishFor(drainSeconds)
		expectSentBetween(t, u, minBurst+1.9*liveRate*drainSeconds, minBurst+2*liveRate*drainSeconds)
	})
}
