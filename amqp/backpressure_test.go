package amqp

import (
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestAlarmDefersPublishesWhileConsumersContinue(t *testing.T) {
	runWithFakeTime(t, Limits{ConsumerTimeout: 5 * time.Second}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		blocks := c.conn.NotifyBlocked(make(chan amqp091.Blocking, 2))
		c.declareQueue("in", nil)
		c.declareQueue("out", nil)
		c.publishToQueue("in", "a", "b", "c")
		must.Do(c.Qos(1, 0, false))
		must.Do(c.Confirm(false))
		f := c.startConsumer("in", "", nil)

		b.Store.SetAlarm(store.AlarmMemory, true)
		must.Do(f.expectBodies("a").Ack(false))
		expectNoEvent(t, blocks)
		large := strings.Repeat("x", 300_000)
		c.publishToQueue("out", "1", large)
		confirm := must.Get(c.PublishWithDeferredConfirm("", "out", false, false, newPersistentMessage("2")))
		must.Equal(t, receiveEvent(t, blocks), amqp091.Blocking{Active: true, Reason: "low on memory"})
		must.Do(f.expectBodies("b").Ack(false))
		f.expectBodies("c")
		advanceTime(time.Minute)
		must.Equal(t, c.openChannel().countMessages("out"), 0)
		expectNoEvent(t, confirm.Done())
		expectNoEvent(t, c.closed)

		b.Store.SetAlarm(store.AlarmMemory, false)
		must.Equal(t, receiveEvent(t, blocks).Active, false)
		must.Equal(t, confirm.Wait(), true)
		c.expectQueueContents("out", "1", large, "2")
	})
}

func TestAlarmPausesReadingAboveMaxHeldBytes(t *testing.T) {
	runWithFakeTime(t, Limits{MaxHeldBytes: 1000}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("idle", nil)
		c.declareQueue("q", nil)
		publisher, both := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{Heartbeat: 1}), b.openRawClient(nil, amqpcodec.ConnectionTuneOk{Heartbeat: 1})
		both.writeBytes(encodeMethods(1, &amqpcodec.BasicConsume{Queue: "idle"}))
		b.Store.SetAlarm(store.AlarmMemory, true)
		for _, r := range []*rawClient{publisher, both} {
			for range 100 {
				r.writeBytes(encodePublish(1, "q", durableProperties, "m", maxFrameMax))
			}
			r.writeBytes(encodeMethods(1, &amqpcodec.ChannelClose{}), encodeMethods(0, &amqpcodec.ConnectionClose{}))
		}
		advanceTime(10 * time.Second) // their heartbeats are not missed
		must.Equal(t, c.countMessages("q"), 0)
		b.Store.SetAlarm(store.AlarmMemory, false)
		readUntil[*amqpcodec.ConnectionCloseOk](publisher)
		readUntil[*amqpcodec.ConnectionCloseOk](both)
		must.Equal(t, c.countMessages("q"), 200)
	})
}
