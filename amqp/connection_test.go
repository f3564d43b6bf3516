package amqp

import (
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// cyclicDeadLetterQueues dead-letter into each other through amq.fanout.
var cyclicDeadLetterQueues = map[string]map[string]any{
	"a": {"x-max-length": 5, "x-dead-letter-exchange": "amq.fanout", "x-max-priority": 2},
	"b": {"x-message-ttl": 3, "x-dead-letter-exchange": "amq.fanout", "x-single-active-consumer": true},
	"c": {"x-max-length": 5, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "amq.fanout", "x-expires": 20},
	"d": {"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 2, "x-delivery-limit": 2},
}

// encodeRandomRequest returns frames that can close their channel, but not the connection.
func encodeRandomRequest(random *rand.Rand) []byte {
	channel, name, flag := pickRandom[uint16](random, 1, 2), pickRandom(random, "a", "b", "c", "d"), random.IntN(2) == 0
	out := encodeMethods(channel, &amqpcodec.QueueDeclare{Queue: name, Durable: true, NoWait: flag, Arguments: must.Get(fieldtable.TableFromMap(cyclicDeadLetterQueues[name]))})
	if random.IntN(2) == 0 {
		p := amqpcodec.Properties{Flags: amqpcodec.HasDeliveryMode | amqpcodec.HasPriority, DeliveryMode: pickRandom[uint8](random, 1, 2), Priority: uint8(random.IntN(3))}
		return append(out, encodePublish(channel, name, p, strings.Repeat("x", pickRandom(random, 0, 10, 9000)), amqpcodec.MinFrameMax)...)
	}
	return append(out, encodeMethods(channel, pickRandom(random, [][]amqpcodec.Method{
		{&amqpcodec.QueueBind{Exchange: "amq.fanout"}},
		{&amqpcodec.BasicConsume{NoAck: random.IntN(4) == 0}},
		{&amqpcodec.BasicGet{NoAck: flag}},
		{&amqpcodec.BasicQos{PrefetchCount: 2}},
		{&amqpcodec.BasicAck{Multiple: true}},
		{&amqpcodec.BasicNack{Multiple: true, Requeue: flag}},
		{&amqpcodec.BasicRecover{Requeue: true}},
		{&amqpcodec.QueuePurge{}},
		{&amqpcodec.QueueDelete{}},
		{&amqpcodec.ConfirmSelect{}},
		{&amqpcodec.TxSelect{}, pickRandom[amqpcodec.Method](random, &amqpcodec.TxCommit{}, &amqpcodec.TxRollback{})},
		{&amqpcodec.ChannelClose{}, &amqpcodec.ChannelOpen{}},
		{&amqpcodec.ChannelClose{}, &amqpcodec.ChannelOpen{}},
	}...)...)...)
}

// Clients race on shared queues while the memory alarm toggles. Every connection must
// close cleanly and leak no state.
func TestRandomRequestsCloseCleanly(t *testing.T) {
	runWithFakeTime(t, Limits{MaxHeldBytes: 20_000}, func(t *testing.T, b *fixture) {
		var clients sync.WaitGroup
		for seed := range uint64(6) {
			r, random := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{FrameMax: amqpcodec.MinFrameMax}), rand.New(rand.NewPCG(seed, 1))
			clients.Go(func() {
				r.writeBytes(encodeMethods(2, &amqpcodec.ChannelOpen{}))
				for range 600 {
					r.writeBytes(encodeRandomRequest(random))
					time.Sleep(time.Duration(random.IntN(4)/3) * time.Millisecond)
				}
				r.writeBytes(encodeMethods(0, &amqpcodec.ConnectionClose{}))
			})
			clients.Go(func() {
				must.Do(r.conn.SetReadDeadline(time.Now().Add(ioTimeout)))
				out, err := io.ReadAll(r.conn)
				if !strings.HasSuffix(string(out), string(encodeMethods(0, &amqpcodec.ConnectionCloseOk{}))) {
					t.Errorf("seed %d: no close-ok: %v", seed, err)
				}
			})
		}
		for i := range 40 {
			b.Store.SetAlarm(store.AlarmMemory, i%2 == 0)
			time.Sleep(4 * time.Millisecond)
		}
		clients.Wait()
		advanceTime(time.Second)
		must.Equal(t, b.server.pendingBytes.Load(), 0)
		for _, q := range b.vhost().Queues() {
			if s := q.Stats(); s.Consumers != 0 || s.Unacknowledged != 0 || s.Delayed != 0 || q.Name == "b" && s.Ready != 0 {
				t.Errorf("%v still has %+v", q, s)
			}
			for ready, c := q.Stats().Ready, b.newClient(); ready > 0; ready-- {
				c.getMessage(q.Name)
			}
		}
	})
}
