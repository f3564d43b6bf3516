package store

import (
	"fmt"
	"sync"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

func TestCachedTransientMessagesAreNotJournaled(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	m := newMessage("reading")
	var tx Tx
	publishAndRemove := func() {
		tx.Publish(m)
		q.Push(&tx, 0, false)
		s.Commit(&tx)
		q.Peek()
		q.Remove(q.Take())
	}
	publishAndRemove()
	if allocs := testing.AllocsPerRun(1000, publishAndRemove); allocs > 0 {
		t.Errorf("%v allocations per message, expected 0", allocs)
	}
	must.Equal(t, s.getJournalEnd(), journal.FirstPosition)
}

func TestStalledConsumerSpillsToJournalInOrder(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	q.takeNext() // gives the head a reader
	payloads := makePayloads(0, 400, 100<<10)
	for _, payload := range payloads {
		must.Equal(t, s.publish(newMessage(payload), false, q), 0)
	}
	if cachedBytes := s.headCaches.bytes.Load(); cachedBytes > totalCacheBytes/2 {
		t.Errorf("the head caches %d bytes, expected at most %d", cachedBytes, totalCacheBytes/2)
	}
	must.Equal(t, fmt.Sprint(q.drainPayloads()) == fmt.Sprint(payloads), true)
	must.Equal(t, s.headCaches.bytes.Load(), 0)
}

func TestFanOutStoresMessageOnce(t *testing.T) {
	s := openTestStore(t, Options{})
	queues := make([]*testQueue, 1000)
	for i := range queues {
		queues[i] = s.openQueue(ID(i + 1))
	}
	payload := makePayloads(0, 1, 50_000)
	must.NoError(t, s.Sync(s.publish(newMessage(payload[0]), true, queues...)))
	if size := s.Stats().JournalBytes; size > 60_000 {
		t.Errorf("the journal has %d bytes, expected at most 60000", size)
	}
	must.Equal(t, queues[999].drainPayloads(), payload)
}

func TestQoS2IsDeliveredOnlyAfterSync(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	q.takeNext()
	m := newMessage("once")
	m.QoS = 2
	position := s.publish(m, true, q)
	q.takeNext()
	must.Equal(t, s.Synced(position), true)
}

func TestConcurrentPublishersKeepTheirOrder(t *testing.T) {
	const publisherCount, messagesPerPublisher = 4, 5000
	s := openTestStore(t, Options{SegmentSize: 64 << 10, MaxDirtyBytes: 64 << 10})
	q := s.openQueue(1)
	var goroutines sync.WaitGroup
	for p := range publisherCount {
		goroutines.Go(func() {
			for i := range messagesPerPublisher {
				s.publish(newMessage(fmt.Sprint(p, i)), i%7 < p*2, q)
			}
		})
	}
	var nextNumbers [publisherCount]int
	for range publisherCount * messagesPerPublisher {
		q.waitUntil(func() bool {
			item := q.Peek()
			if item == nil {
				return false
			}
			var p, i int
			_, err := fmt.Sscan(string(item.Message().Payload), &p, &i)
			must.NoError(t, err)
			must.Equal(t, i, nextNumbers[p])
			nextNumbers[p]++
			q.Remove(q.Take())
			return true
		})
	}
	goroutines.Wait()
	q.withLock(func() { must.Equal(t, q.Idle(), true) })
}

func TestCursorDoesNotConsume(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	payloads := makePayloads(1, 1000, 0)
	s.publishAll(q, payloads[:600]...)
	must.NoError(t, s.RunMaintenance())
	s.publishAll(q, payloads[600:]...)
	c := q.NewCursor(500)
	var actual []string
	q.waitUntil(func() bool {
		for item := c.Peek(); item != nil; item = c.Peek() {
			actual = append(actual, string(item.Message().Payload))
			c.Advance()
		}
		return c.AtEnd()
	})
	must.Equal(t, actual, payloads[499:])
	must.Equal(t, q.drainPayloads(), payloads)
}

func BenchmarkDurablePublishAndAck(b *testing.B) {
	s := openTestStore(b, Options{})
	q := s.openQueue(1)
	q.takeNext()
	m := newMessage(makePayloads(0, 1, 63)[0])
	var tx Tx
	b.ReportAllocs()
	for b.Loop() {
		tx.Publish(m)
		q.Push(&tx, 0, true)
		position := s.Commit(&tx)
		q.Peek()
		q.Remove(q.Take())
		if s.Backpressure() != BackpressureNone {
			must.NoError(b, s.Sync(position))
		}
	}
}
