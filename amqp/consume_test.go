package amqp

import (
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestPrefetch(t *testing.T) {
	runWithFakeTime(t, Limits{MaxUnacknowledged: 6}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		for _, name := range []string{"a", "b"} {
			c.declareQueue(name, nil)
			c.publishToQueue(name, newNumberedBodies(0, 20)...)
		}
		must.Do(c.Qos(2, 0, false))
		must.Do(c.Qos(3, 0, true))
		first := c.startConsumer("a", "", nil)
		last := first.expectBodies("0", "1")
		first.expectNoDelivery()
		second := c.startConsumer("b", "", nil)
		second.expectBodies("0")
		second.expectNoDelivery()
		must.Do(c.Qos(9, 0, false))
		second.expectBodies("1")
		must.Do(last.Ack(true))
		first.expectBodies("2", "3")
		first.expectNoDelivery()
		second.expectNoDelivery()
		must.Do(c.Close())

		unlimited := c.openChannel().startConsumer("b", "", nil)
		last = unlimited.expectBodies(newNumberedBodies(0, 6)...)
		unlimited.expectNoDelivery()
		must.Do(last.Ack(false))
		unlimited.expectBodies("6")

		c = c.openChannel()
		c.declareQueue("quorum", table{"x-queue-type": "quorum"})
		must.Do(c.Qos(1, 0, true))
		_, err := c.Consume("quorum", "", false, false, false, false, nil)
		must.Equal(t, getReplyCode(err), amqpcodec.NotImplemented)
	})
}

func TestCeleryRaisesThePrefetchOfRunningConsumers(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	for product, waiting := range map[string]uint32{"py-amqp": 1, "other": 2} {
		r := b.openRawClient(fieldtable.Table(nil).Append("product", fieldtable.StringValue(product)), amqpcodec.ConnectionTuneOk{})
		task := encodePublish(1, product, amqpcodec.Properties{}, "task", maxFrameMax)
		r.writeBytes(encodeMethods(1, &amqpcodec.QueueDeclare{Queue: product, NoWait: true}, &amqpcodec.BasicQos{PrefetchCount: 1}, &amqpcodec.BasicConsume{}),
			task, task, task, encodeMethods(1, &amqpcodec.BasicQos{PrefetchCount: 2}, &amqpcodec.QueueDeclare{Passive: true}))
		must.Equal(t, readUntil[*amqpcodec.QueueDeclareOk](r).MessageCount, waiting)
	}
}

func TestRequeuePreservesOrder(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	for _, mode := range []uint8{amqpcodec.Transient, amqpcodec.Persistent} {
		c.declareQueue("q", nil)
		for _, body := range newNumberedBodies(0, 5) {
			c.publishMessage("", "q", publishing{Body: []byte(body), DeliveryMode: mode})
		}
		d0, d1, d2, d3 := c.getMessage("q"), c.getMessage("q"), c.getMessage("q"), c.getMessage("q")
		must.Equal(t, d0.Redelivered, false)
		must.Do(d3.Reject(true))
		must.Do(d1.Ack(false))
		must.Do(d2.Nack(true, true))
		again := c.getMessage("q")
		must.Equal(t, []any{string(again.Body), again.Redelivered, again.MessageCount}, []any{"0", true, uint32(3)})

		f := c.startConsumer("q", "tag", nil)
		last := f.expectBodies("2", "3", "4")
		must.Do(c.Recover(true)) //nolint:staticcheck // deprecated, and still to be served
		must.Equal(t, f.expectBodies("0", "2", "3", "4").DeliveryTag, last.DeliveryTag+4)
		must.Do(c.Cancel("tag", false))
		must.Equal(t, c.countMessages("q"), 0)
		must.Do(c.Close())
		c = c.openChannel()
		c.expectQueueContents("q", "0", "2", "3", "4")
	}
}

func TestConsumerOrder(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", nil)
		must.Do(c.Qos(2, 0, false))
		first, second := c.startConsumer("q", "", nil), c.startConsumer("q", "", nil)
		high := c.startConsumer("q", "", table{"x-priority": 5})
		c.publishToQueue("q", newNumberedBodies(0, 6)...)
		high.expectBodies("0", "1")
		first.expectBodies("2", "4")
		second.expectBodies("3", "5")
		must.Equal(t, must.Get(c.QueueDeclarePassive("q", false, false, false, false, nil)).Consumers, 3)
	})
}

func TestSingleActiveConsumer(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(_ *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("classic", table{"x-single-active-consumer": true})
		first, second := c.startConsumer("classic", "first", nil), c.startConsumer("classic", "", table{"x-priority": 9})
		c.publishToQueue("classic", "a", "b")
		first.expectBodies("a", "b")
		must.Do(c.Cancel("first", false))
		c.publishToQueue("classic", "c")
		second.expectBodies("c")

		c.declareQueue("quorum", table{"x-single-active-consumer": true, "x-queue-type": "quorum"})
		first = c.startConsumer("quorum", "", nil)
		c.publishToQueue("quorum", "a")
		d := first.expectBodies("a")
		second = c.startConsumer("quorum", "", table{"x-priority": 9})
		c.publishToQueue("quorum", "b")
		first.expectNoDelivery()
		second.expectNoDelivery()
		must.Do(d.Ack(false))
		second.expectBodies("b")
		_, _, _ = c.Get("quorum", false)
		c.expectClosed(amqpcodec.ResourceLocked)
	})
}

func TestCancelNotification(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	c := b.newClient()
	cancels := c.NotifyCancel(make(chan string, 1))
	c.declareQueue("q", nil)
	c.publishToQueue("q", "m")
	d := c.startConsumer("q", "tag", nil).expectBodies("m")
	must.Get(b.newClient().QueueDelete("q", false, false, false))
	must.Equal(t, receiveEvent(t, cancels), "tag")
	must.Do(d.Reject(true))
	c.declareQueue("q", nil)
	c.expectQueueContents("q")
	c.startConsumer("q", "tag", nil)
}

func TestConsumerTimeout(t *testing.T) {
	runWithFakeTime(t, Limits{ConsumerTimeout: 10 * time.Second}, func(t *testing.T, b *fixture) {
		for timeout, arguments := range map[time.Duration]table{10 * time.Second: nil, time.Second: {"x-consumer-timeout": 1000}} {
			c, name := b.newClient(), timeout.String()
			c.declareQueue(name, arguments)
			f := c.startConsumer(name, "", nil)
			advanceTime(2 * timeout)
			c.publishToQueue(name, "prompt", "late")
			must.Do(f.expectBodies("prompt").Ack(false))
			advanceTime(timeout - time.Millisecond)
			expectNoEvent(t, c.closed)
			advanceTime(timeout / 4)
			c.expectClosed(amqpcodec.PreconditionFailed)
			c.openChannel().expectQueueContents(name, "late")
		}
	})
}

func TestSlowConsumerLeavesMessagesInTheQueue(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", nil)
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		r.writeBytes(encodeMethods(1, &amqpcodec.BasicConsume{Queue: "q", NoAck: true}))
		readUntil[*amqpcodec.BasicConsumeOk](r)
		for range 300 {
			c.publishMessage("", "q", publishing{Body: []byte(strings.Repeat("x", 10_000))})
		}
		if left := c.countMessages("q"); left < 200 {
			t.Fatalf("only %d messages are left", left)
		}
		for tag := range uint64(300) {
			must.Equal(t, readUntil[*amqpcodec.BasicDeliver](r).DeliveryTag, tag+1)
		}
	})
}

func TestStreams(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("s", table{"x-queue-type": "stream"})
		c.publishToQueue("s", newNumberedBodies(0, 700)...)
		advanceTime(10 * time.Second)
		middle := time.Now()
		c.publishToQueue("s", newNumberedBodies(700, 999)...)
		c.publishWithConfirm("", "s", publishing{Body: []byte("999"), Headers: table{"x-stream-filter-value": "wanted"}})
		b.crashAndRestart()

		c = b.newClient()
		must.Do(c.Qos(1000, 0, false))
		var consumers []testConsumer
		for _, start := range []struct {
			arguments table
			first     int
		}{
			{table{"x-stream-offset": "first"}, 0}, {table{"x-stream-offset": 123}, 123}, {table{"x-stream-offset": middle}, 700},
			{table{"x-stream-offset": "5s"}, 700}, {table{"x-stream-offset": "last"}, 999}, {table{"x-stream-offset": "next"}, 1000},
			{table{"x-stream-offset": 1000}, 1000}, {table{"x-stream-offset": middle.Add(time.Hour)}, 1000}, {nil, 1000},
			{table{"x-stream-offset": "first", "x-stream-filter": []any{"wanted"}}, 999},
		} {
			f := c.startConsumer("s", "", start.arguments)
			if d := f.expectBodies(newNumberedBodies(start.first, 1000)...); start.first < 1000 {
				must.Equal(t, []any{d.Headers["x-stream-offset"], d.Redelivered}, []any{int64(999), false})
				must.Do(d.Ack(true))
			}
			f.expectNoDelivery()
			consumers = append(consumers, f)
		}
		ahead := c.startConsumer("s", "", table{"x-stream-offset": 1001})
		c.publishMessage("", "s", publishing{Body: []byte("live"), Headers: table{"x-stream-filter-value": "wanted"}})
		for _, f := range consumers {
			f.expectBodies("live")
		}
		must.Equal(t, c.countMessages("s"), 1001)
		c.publishToQueue("s", "awaited")
		ahead.expectBodies("awaited")

		_, err := c.openChannel().Consume("s", "", false, false, false, false, nil)
		must.Equal(t, getReplyCode(err), amqpcodec.PreconditionFailed)
		_, _, err = c.Get("s", false)
		must.Equal(t, getReplyCode(err), amqpcodec.NotImplemented)
	})
}

func TestStreamRetention(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("s", table{"x-queue-type": "stream", "x-max-length-bytes": 10, "x-max-age": "10s"})
		c.publishToQueue("s", newNumberedBodies(10, 50)...)
		must.Equal(t, c.countMessages("s"), 5)
		must.Do(c.Qos(10, 0, false))
		c.startConsumer("s", "", table{"x-stream-offset": "first"}).expectBodies(newNumberedBodies(45, 50)...)
		advanceTime(11 * time.Second)
		b.restart()

		c = b.newClient()
		c.publishToQueue("s", "new")
		must.Equal(t, c.countMessages("s"), 1)
		must.Do(c.Qos(10, 0, false))
		must.Equal(t, c.startConsumer("s", "", table{"x-stream-offset": 0}).expectBodies("new").Headers["x-stream-offset"], any(int64(40)))
	})
}

func TestGetEnforcesUnackedLimit(t *testing.T) {
	c := startLoopbackBroker(t, Limits{MaxUnacknowledged: 2}).newClient()
	c.declareQueue("q", nil)
	c.publishToQueue("q", "a", "b", "c", "d")
	c.getMessage("q")
	must.Do(c.getMessage("q").Ack(false))
	c.getMessage("q")
	_, _, err := c.Get("q", false)
	must.Equal(t, getReplyCode(err), amqpcodec.PreconditionFailed)
	c.openChannel().expectQueueContents("q", "a", "c", "d")
}
