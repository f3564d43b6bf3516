package uplink

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestUnroutableMessagesAreNotEvictedAndAreRetried(t *testing.T) {
	for name, isRestarted := range map[string]bool{"tracked topic": false, "topic untracked after a restart": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				u := newUnconnectedUplink(t, Settings{})
				u.parked.defaultLimit.count = 10
				enqueueMessages(u, 1, "reading", "")
				enqueueMessages(u, 1, "heartbeat", "")
				enqueueMessages(u, maxHeldMessages-1, "reading", "")
				publisher := startSender(t, u, true, acceptOnly("heartbeat", upstream.NoSubscribers))
				go u.runUnroutableRetries(t.Context())
				time.Sleep(time.Second)
				enqueueMessages(u, 1, "heartbeat", "")
				time.Sleep(time.Second)
				must.Equal(t, u.Status().Parked, maxHeldMessages)
				if isRestarted {
					u.parked.unroutable.takeRoutable(true)
				}

				// No further message is published on the topic.
				publisher.setOutcomes(acceptOnly("reading", upstream.NoSubscribers))
				time.Sleep(maxBackoff)
				status := u.Status()
				must.Equal(t, status.Sent, maxHeldMessages+2)
				must.Equal(t, status.Parked+status.Backlog, 0)
			})
		})
	}
}
