package mqtt

import (
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/testbed"
)

func TestProcessPausePostponesWillDelayAndSessionExpiry(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		const delaySeconds = 30
		expiry := withProperty(mqttcodec.SessionExpiryInterval, delaySeconds)
		observer := b.connect("observer").subscribe("will/#", 0)
		b.connect("live", expiry, will("will/live", "gone", delaySeconds)).subscribe("commands", 1).dropConnection()
		b.connect("dead", expiry, will("will/dead", "gone", delaySeconds)).dropConnection()

		b.Store.Clock().Heartbeat()
		testbed.AdvanceTime((delaySeconds + 1) * time.Second) // without heartbeats
		b.sendConnect("live", resume, expiry).read()
		must.Equal(t, b.bridge().Sessions.Count().Subscriptions, 2)
		observer.expect()

		for range 2 * delaySeconds {
			b.Store.Clock().Heartbeat()
			testbed.AdvanceTime(clock.HeartbeatInterval)
		}
		must.Equal(t, len(observer.read()), 1)
		must.Equal(t, b.clientIDs(), []string{"live", "observer"})
	})
}
