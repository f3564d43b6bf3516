package uplink

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestProberFindsTopicThatBecomesRoutableLater(t *testing.T) {
	const unroutableCount = 2*maxHeldMessages + 100
	for name, topicCount := range map[string]int{"one topic": 1, "more topics than are remembered": unroutableCount} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				u := newUnconnectedUplink(t, Settings{})
				for i := range unroutableCount {
					enqueueMessages(u, 1, fmt.Sprint("nowhere/", i%topicCount), "")
				}
				enqueueMessages(u, 1, "b", "1")
				enqueueMessages(u, 1, "b", "2")

				publisher := startSender(t, u, true, acceptOnly("", upstream.Unroutable))
				time.Sleep(100 * time.Millisecond)
				must.Equal(t, u.parked.count.Load(), 0)
				publisher.setOutcomes(acceptOnly("b", upstream.Unroutable))
				time.Sleep(2 * time.Second)
				must.Equal(t, publisher.copyAcceptedPayloads(), []string{"1", "2"})
				status := u.Status()
				must.Equal(t, status.Sent, 2)
				must.Equal(t, status.Parked+status.Backlog, unroutableCount)
			})
		})
	}
}

func TestRetainedMessageDoesNotCauseParkingWithoutSubscribers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		u := newUnconnectedUplink(t, Settings{})
		for _, count := range []int{10, maxHeldMessages} {
			enqueueMessages(u, count, "reading", "")
			var tx store.Tx
			retained := &message.Message{Topic: []byte("state"), Retain: true}
			tx.Publish(retained)
			u.enqueueLive(&tx, retained)
			u.set.Store.Commit(&tx)
		}
		startSender(t, u, true, acceptOnly("", upstream.NoSubscribers))
		time.Sleep(time.Second)
		must.Equal(t, u.Status().Sent, 2)
		must.Equal(t, u.Status().Parked, 0)
	})
}
