package frontend

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

type wakeCounter struct{ atomic.Int32 }

func (w *wakeCounter) Wake()             { w.Add(1) }
func (w *wakeCounter) EvictBeforeLogin() { w.Add(1) }

func openStore(t *testing.T) *store.Store {
	s := must.Get(store.Open(store.Options{Dir: t.TempDir()}))
	t.Cleanup(func() { must.NoError(t, s.Close()) })
	return s
}

func TestReplyQueueKeepsOrderBehindUnsyncedReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openStore(t)
		gate := NewGate(s)
		var replies ReplyQueue[string]
		flush := func() (sent []string) {
			replies.Flush(gate, func(synced []Reply[string]) {
				for _, reply := range synced {
					sent = append(sent, reply.Value)
				}
			})
			return sent
		}
		replies.Append(0, "transient")
		replies.Append(s.Set(store.Key{Kind: store.KindSetting}, []byte{1}), "durable")
		replies.Append(0, "behind")
		must.Equal(t, flush(), []string{"transient"})

		var waker wakeCounter
		replies.RequestSync(gate, &waker)
		replies.RequestSync(gate, &waker)
		time.Sleep(time.Second)
		must.Equal(t, waker.Load(), 1)
		must.Equal(t, flush(), []string{"durable", "behind"})
	})
}

func TestGateWakesEachRegisteredWaiterOnce(t *testing.T) {
	s := openStore(t)
	gate := NewGate(s)
	var waiting, cancelled, late wakeCounter
	s.SetAlarm(store.AlarmMemory, true)
	for _, waker := range []Waker{&waiting, &waiting, &cancelled} {
		gate.AwaitBackpressureChange(BackpressureAlarm, waker)
	}
	gate.CancelBackpressureWait(&cancelled)
	must.Equal(t, waiting.Load(), 0)
	s.SetAlarm(store.AlarmMemory, false)
	gate.AwaitBackpressureChange(BackpressureAlarm, &late)
	must.Equal(t, []int32{waiting.Load(), cancelled.Load(), late.Load()}, []int32{1, 0, 1})
}

func TestPendingConnectionLimitEvictsOldestSilentConnection(t *testing.T) {
	const limit = 2
	var pending PendingConnections
	var slots [4]PendingSlot
	var evictions [4]wakeCounter
	pending.Add(&slots[0], &evictions[0], limit)
	must.Equal(t, pending.BeginLogin(&slots[0], 10, limit), true)
	pending.Add(&slots[1], &evictions[1], limit)
	pending.Add(&slots[2], &evictions[2], limit)
	must.Equal(t, []int32{evictions[0].Load(), evictions[1].Load(), evictions[2].Load()}, []int32{0, 1, 0})
	must.Equal(t, pending.BeginLogin(&slots[1], 10, limit), false)
	must.Equal(t, pending.BeginLogin(&slots[2], BytesPerSlot, limit), false)
	for i := range 3 {
		pending.Remove(&slots[i])
	}
	pending.Add(&slots[3], &evictions[3], limit)
	must.Equal(t, pending.BeginLogin(&slots[3], BytesPerSlot, limit), true)
}
