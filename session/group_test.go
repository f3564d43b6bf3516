package session

import (
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestGroupMessagesExpireWhileAllMembersAreOffline(t *testing.T) {
	withRegistry(t, func(r *Registry) {
		s, _ := connect(r, "member", 86400)
		s.Subscribe(Subscription{Filter: "$share/g/t", QoS: 1}, true)
		s.Disconnect("it left", 0)
		for _, ttl := range []time.Duration{time.Second, time.Hour} {
			for range 100 {
				var route Route
				var tx store.Tx
				m := &message.Message{QoS: 1, Topic: []byte("t"), Arrived: r.Scheduler.Now()}
				m.SetTTL(ttl)
				route.Find(r, m.Topic, false)
				tx.Publish(m)
				route.Push(&tx, &Publish{Message: m, Topic: m.Topic, QoS: m.QoS}, false)
				r.Store.Commit(&tx)
			}
		}
		publish(r, "lasting")
		for _, step := range []struct {
			pause  time.Duration
			queued int64
		}{{2 * maintenanceDelay, 101}, {time.Hour, 1}} {
			time.Sleep(step.pause)
			if actual := r.Groups()[0].Queued; actual != step.queued {
				t.Fatalf("after %v more, %d are queued, expected %d", step.pause, actual, step.queued)
			}
		}
	})
}
