package queue

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func openEnv(dir string) *Env {
	s := must.Get(store.Open(store.Options{Dir: dir, SegmentSize: 256 << 10, MaxDirtyBytes: 500}))
	return &Env{Store: s, Scheduler: clock.NewScheduler(s.Clock()), Monitor: monitor.New(zerolog.Nop()), ReadMetadata: readNoMetadata}
}

func readNoMetadata(*message.Buffer, *message.Message) message.Metadata { return message.Metadata{} }

func (e *Env) shutdown(t *testing.T) {
	e.Scheduler.Close()
	must.NoError(t, e.Store.Close())
}

// newNumberedMessage returns a message that has number as its routing key.
func newNumberedMessage(number, payloadSize int) *message.Message {
	return &message.Message{Format: message.AMQP, Topic: []byte(strconv.Itoa(number)), Payload: make([]byte, payloadSize)}
}

func getMessageNumber(m *message.Message) int { return must.Get(strconv.Atoi(string(m.Topic))) }

// recordingHost is a Host that records the number of each dead letter. A test may also
// record the messages that it acknowledges.
type recordingHost struct {
	sync.Mutex
	store          *store.Store
	removedNumbers []int
}

func (h *recordingHost) DeadLetter(m *message.Message, _ PushFlags, _ bool, remove func(*store.Tx)) bool {
	h.recordRemoval(getMessageNumber(m))
	commitChanges(h.store, remove)
	return true
}

func (h *recordingHost) recordRemoval(number int) {
	h.Lock()
	defer h.Unlock()
	h.removedNumbers = append(h.removedNumbers, number)
}

// commitChanges commits a transaction with what addChanges puts in it.
func commitChanges(s *store.Store, addChanges func(*store.Tx)) {
	var tx store.Tx
	addChanges(&tx)
	s.Commit(&tx)
}

func (*recordingHost) TryAutoDelete() {
	panic("unexpected auto-delete: the test queue has no x-expires")
}

func (q *Queue) publishMessage(m *message.Message) {
	var tx store.Tx
	m.Arrived = q.env.Scheduler.Now()
	tx.Publish(m)
	q.Push(&tx, m, 0)
	q.env.Store.Commit(&tx)
}

// The queue has priorities and a length limit, and its messages are partly in memory
// and partly on disk. The test synchronises with it only through Count and Get.
func TestRandomOperationsMatchModel(t *testing.T) {
	env := openEnv(t.TempDir())
	defer env.shutdown(t)
	for seed := range uint64(8) {
		t.Run("seed="+strconv.FormatUint(seed, 10), func(t *testing.T) { compareWithModel(t, env, seed) })
	}
}

func compareWithModel(t *testing.T, env *Env, seed uint64) {
	const maxLength = 60
	type entry struct {
		number   int
		priority uint8
		receipt  Receipt
	}
	random, host := rand.New(rand.NewPCG(seed, 0)), &recordingHost{store: env.Store}
	spec := newDurableSpec(fields{"x-max-priority": 2, "x-max-length": maxLength, "x-dead-letter-exchange": ""})
	q := New(env, host, NewID(env.Store), spec, nil).(*Queue)
	q.Start()
	var ready, unacked []entry
	var expectedDeadLetters []int
	addReady := func(e entry) {
		ready = append(ready, e)
		slices.SortFunc(ready, func(a, b entry) int {
			return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.number, b.number))
		})
		if len(ready) <= maxLength {
			return
		}
		expectedDeadLetters = append(expectedDeadLetters, ready[0].number)
		ready = ready[1:]
		counts := make(chan int64, 1)
		q.Count(func(messages int64, _ int) { counts <- messages })
		must.Equal(t, must.Receive(t, counts), maxLength)
	}
	for step := range 1500 {
		switch percentile := random.IntN(100); {
		case percentile < 45:
			m := newNumberedMessage(step, random.IntN(4000))
			m.QoS, m.Priority = uint8(random.IntN(2)), uint8(random.IntN(3))
			q.publishMessage(m)
			addReady(entry{number: step, priority: m.Priority})
		case percentile < 72:
			replies := make(chan *entry, 1)
			must.NoError(t, q.Get(false, func(d *Delivery) {
				if d == nil {
					replies <- nil
					return
				}
				e := &entry{number: getMessageNumber(d.Message), priority: d.Message.Priority}
				d.Take(&e.receipt)
				replies <- e
			}))
			actual := must.Receive(t, replies)
			must.Equal(t, actual != nil, len(ready) > 0)
			if actual != nil {
				must.Equal(t, actual.number, ready[0].number)
				ready, unacked = ready[1:], append(unacked, *actual)
			}
		case percentile < 97 && len(unacked) > 0:
			i, outcome := random.IntN(len(unacked)), Outcome(random.IntN(int(Release)+1))
			e := unacked[i]
			unacked = slices.Delete(unacked, i, i+1)
			Settle([]Receipt{e.receipt}, outcome, nil)
			if outcome == Reject {
				expectedDeadLetters = append(expectedDeadLetters, e.number)
			} else if outcome != Acknowledge {
				addReady(e)
			}
		default:
			q.mu.Lock()
			q.releaseCaches()
			q.dispatch()
			q.mu.Unlock()
		}
	}
	purgedCounts := make(chan int64, 1)
	must.NoError(t, q.Purge(func(messages int64, _ store.Position) { purgedCounts <- messages }))
	must.Equal(t, must.Receive(t, purgedCounts), int64(len(ready)))
	must.WaitUntil(t, "the transfer worker has finished", func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return !q.transfers.isWorkerActive
	})
	slices.Sort(expectedDeadLetters)
	slices.Sort(host.removedNumbers)
	must.Equal(t, host.removedNumbers, expectedDeadLetters)
}

// channelSink is a Sink that takes each delivery and sends its receipt to a channel.
type channelSink struct{ deliveries chan numberedReceipt }

type numberedReceipt struct {
	number  int
	receipt Receipt
}

func (channelSink) Subscribed() {}
func (channelSink) Cancelled()  {}
func (channelSink) Ready() bool { return true }

func (s channelSink) Offer(d *Delivery) {
	var r Receipt
	n := getMessageNumber(d.Message)
	d.Take(&r)
	s.deliveries <- numberedReceipt{n, r}
}

func TestEachMessageIsRemovedOnceUnderConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const publisherCount, messagesPerPublisher, prefetch = 3, 2000, 20
		env := openEnv(t.TempDir())
		host := &recordingHost{store: env.Store}
		q := New(env, host, NewID(env.Store), newDurableSpec(fields{
			"x-queue-type": "quorum", "x-max-length": 1500, "x-dead-letter-exchange": "", "x-delivery-limit": 2,
			"x-delayed-retry-type": "failed", "x-delayed-retry-min": 10,
		}), nil).(*Queue)
		q.Start()
		for seed := range uint64(3) {
			sink, random := channelSink{make(chan numberedReceipt, prefetch)}, rand.New(rand.NewPCG(seed, 0))
			defer close(sink.deliveries)
			must.Get(q.Consume(Subscription{Prefetch: prefetch}, sink))
			go func() {
				for d := range sink.deliveries {
					outcome := Outcome(random.IntN(int(Release) + 1))
					if outcome == Acknowledge {
						host.recordRemoval(d.number)
					}
					Settle([]Receipt{d.receipt}, outcome, nil)
				}
			}()
		}
		for p := range publisherCount {
			go func() {
				for n := range messagesPerPublisher {
					q.publishMessage(newNumberedMessage(p*messagesPerPublisher+n, 100))
				}
			}()
		}
		time.Sleep(2 * time.Second)
		host.Lock()
		slices.Sort(host.removedNumbers)
		if removedCount := len(host.removedNumbers); removedCount != publisherCount*messagesPerPublisher || len(slices.Compact(host.removedNumbers)) != removedCount {
			t.Errorf("%d removals, expected one for each of %d messages; queue stats: %+v", removedCount, publisherCount*messagesPerPublisher, q.Stats())
		}
		host.Unlock()
		env.shutdown(t)
	})
}
