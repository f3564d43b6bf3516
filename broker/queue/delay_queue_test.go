package queue

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Each simulated restart resets the serial numbers and reuses the same due times.
func TestDelayQueueKeepsOrderAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const restartCount, messagesPerRestart = DelayQueueIDCount + 2, 20
		env := openEnv(t.TempDir())
		id, releasedDueTimes := env.Store.NewIDs(DelayQueueIDCount), make(chan clock.Time, restartCount*messagesPerRestart)
		release := func(m *message.Message, mark uint32, remove func(*store.Tx)) {
			commitChanges(env.Store, remove)
			if now := env.Scheduler.Now(); now != m.Expires || int(mark) != getMessageNumber(m) {
				t.Errorf("message %s, due at %d, was released at %d with mark %d", m.Topic, m.Expires, now, mark)
			}
			releasedDueTimes <- m.Expires
		}
		delayQueue := NewDelayQueue(env, id, release)
		for range restartCount {
			delayQueue.current = nil
			for number := range messagesPerRestart {
				var tx store.Tx
				m := newNumberedMessage(number, 0)
				m.Expires = clock.Time(2000 - 50*number)
				tx.Publish(m)
				delayQueue.Put(&tx, m.Expires, uint32(number))
				env.Store.Commit(&tx)
			}
		}
		delayQueue.Start()
		time.Sleep(3 * time.Second)
		remainingCount := delayQueue.Len()
		env.shutdown(t)
		close(releasedDueTimes)
		var dueTimes []clock.Time
		for due := range releasedDueTimes {
			dueTimes = append(dueTimes, due)
		}
		must.Equal(t, len(dueTimes), restartCount*messagesPerRestart)
		must.Equal(t, slices.IsSorted(dueTimes), true)
		must.Equal(t, remainingCount, 0)
	})
}

func TestDelayQueueReleasesOnlyCommittedMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, released := openEnv(t.TempDir()), make(chan int, 2)
		defer env.shutdown(t)
		delayQueue := NewDelayQueue(env, env.Store.NewIDs(DelayQueueIDCount), func(m *message.Message, _ uint32, remove func(*store.Tx)) {
			commitChanges(env.Store, remove)
			released <- getMessageNumber(m)
		})
		delayQueue.Start()
		var txs [2]store.Tx
		for number := range txs {
			txs[number].Publish(newNumberedMessage(number, 0))
			delayQueue.Put(&txs[number], clock.Time(10+number), 0)
		}
		for _, number := range []int{1, 0} {
			time.Sleep(time.Second)
			env.Store.Commit(&txs[number])
			must.Equal(t, must.Receive(t, released), number)
		}
	})
}
