package uplink

import (
	"maps"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// blockingWaiter blocks the journal's writer, which calls it, until it is closed.
type blockingWaiter chan struct{}

func (w blockingWaiter) Wake() { <-w }

func TestParkingWaitsForFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count, size = 20, 64 << 10
		u := newUnconnectedUplink(t, Settings{})
		s := u.set.Store
		var tx store.Tx
		for range count {
			m := &message.Message{Topic: []byte("t"), Payload: make([]byte, size)}
			tx.Publish(m)
			u.outbox.push(&tx, m)
		}
		disk := make(blockingWaiter)
		s.Await(s.Commit(&tx), disk)
		synctest.Wait()

		startSender(t, u, true, acceptOnly("", upstream.Rejected))
		synctest.Wait()
		parkedWhileBlocked := u.parked.count.Load()
		close(disk)
		must.Equal(t, parkedWhileBlocked, maxUnsyncedParkedBytes/size)
		must.WaitUntilEqual(t, u.parked.count.Load, count)
	})
}

func expectParked(t *testing.T, u *Uplink, count int64, oldestTopic string, droppedCount uint64) {
	t.Helper()
	synctest.Wait()
	parked := must.Get(u.ListParked(AllIDs, 1000))
	must.Equal(t, u.Status().Parked, count)
	must.Equal(t, int64(len(parked)), count)
	must.Equal(t, parked[0].Topic, oldestTopic)
	must.Equal(t, maps.Collect(u.set.Monitor.Drops())[monitor.DropLimit], droppedCount)
}

func TestConfiguredLimitsApplyToParkedMessages(t *testing.T) {
	for name, settings := range map[string]Settings{"max_messages": {MaxMessages: 3}, "max_bytes": {MaxBytes: 3500}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				u := newUnconnectedUplink(t, settings)
				startSender(t, u, true, acceptOnly("", upstream.Rejected))
				for _, topic := range []string{"a", "b", "c", "d", "e"} {
					enqueueMessages(u, 1, topic, strings.Repeat("x", 1000))
					synctest.Wait()
				}
				expectParked(t, u, 3, "c", 2)
			})
		})
	}
}

func TestDefaultParkedLimitEvictsOnlyWhileUpstreamAcceptsMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newUnconnectedUplink(t, Settings{})
		u.parked.defaultLimit.count = 10
		startSender(t, u, true, acceptOnly("permitted", upstream.Rejected))
		enqueueMessages(u, 8, "first", "")
		enqueueMessages(u, 1, "permitted", "")
		synctest.Wait()
		enqueueMessages(u, 5, "second", "")
		expectParked(t, u, 10, "first", 3)

		// While the upstream rejects everything, what it rejects is kept.
		enqueueMessages(u, 45, "third", "")
		expectParked(t, u, 50, "second", 8)

		// Afterwards each new message evicts one, not all that exceed the limit.
		enqueueMessages(u, 1, "permitted", "")
		synctest.Wait()
		enqueueMessages(u, 5, "fourth", "")
		expectParked(t, u, 50, "third", 13)
	})
}

func TestDefaultParkedLimitKeepsMessagesThatOnlyEndedConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newUnconnectedUplink(t, Settings{})
		u.parked.defaultLimit.count = 2
		u.parked.isRejectedSizeKnown = false // as after a restart
		u.rejected.add(&inflightMessage{topicHash: hashTopic([]byte("unconfirmed"))}, &upstream.Rejection{IsAmbiguous: true, AppliesToTopic: true})
		startSender(t, u, true, acceptOnly("permitted", upstream.Rejected))
		enqueueMessages(u, 5, "unconfirmed", "")
		for range 6 {
			enqueueMessages(u, 1, "forbidden", "")
			enqueueMessages(u, 1, "permitted", "")
			synctest.Wait()
		}
		expectParked(t, u, 5+2, "unconfirmed", 4)
	})
}
