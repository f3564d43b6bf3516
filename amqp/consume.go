package amqp

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/message"
)

// consumerSink is the queue.Sink that sends a consumer's deliveries on a channel.
type consumerSink struct {
	channel       *channel
	queue         *broker.Queue
	consumer      *queue.Consumer // owned by the event loop
	tag           []byte
	weight        int64
	noAck, noWait bool
}

func (ch *channel) listConsumers() []*consumerSink {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return slices.Collect(maps.Values(ch.consumers))
}

// resumeConsumers resumes consumers in map order, which is randomized, so that none always
// takes the free prefetch capacity first.
func (ch *channel) resumeConsumers() {
	for _, s := range ch.listConsumers() {
		s.consumer.Resume()
	}
}

func (ch *channel) handleConsume(m *amqpcodec.BasicConsume) error {
	c, tag := ch.conn, cmp.Or(m.ConsumerTag, "amq.ctag-"+rand.Text())
	var isTagInUse bool
	ch.withLock(func() { isTagInUse = ch.consumers[tag] != nil || string(ch.replyConsumerTag) == tag })
	if isTagInUse {
		return amqpcodec.Errorf(amqpcodec.NotAllowed, "attempt to reuse consumer tag '%s'", tag)
	}
	if m.Queue == message.DirectReplyTo {
		return ch.startReplyConsumer(m, tag)
	}
	q, err := c.client.OpenQueue(ch.resolveQueueName(m.Queue))
	if err != nil {
		return err
	}
	if q.Type() != queue.TypeClassic && ch.globalPrefetch != 0 {
		return amqpcodec.Errorf(amqpcodec.NotImplemented, "%v does not support global qos", q)
	}
	currentWeight, weight := int(c.consumerWeight.Load()), broker.ComputeWeight(len(m.Arguments))
	if limit := c.limits.MaxConsumers; currentWeight+weight > limit {
		return newLimitError(amqpcodec.NotAllowed, "consumer limit of the connection (%d) is reached: see max_consumers", limit)
	}
	if !c.consumerGrowthLimit.AllowsGrowth(c.server.gate, currentWeight, weight) {
		return broker.NewOutOfMemoryError("consumer")
	}
	s := &consumerSink{channel: ch, queue: q, tag: []byte(tag), weight: int64(weight), noAck: m.NoAck, noWait: m.NoWait}
	s.consumer, err = q.Consume(queue.Subscription{
		Tag: tag, NoAck: m.NoAck, Exclusive: m.Exclusive, Prefetch: int(ch.prefetch), Arguments: m.Arguments,
	}, s)
	if err == nil && !m.NoAck {
		c.scheduleTimeoutCheck(c.getConsumerTimeout(s.consumer))
	}
	return err
}

func (ch *channel) cancelConsumer(tag string) {
	if string(ch.replyConsumerTag) == tag {
		ch.cancelReplyConsumer()
	}
	var s *consumerSink
	ch.withLock(func() {
		s = ch.consumers[tag]
		if s != nil {
			s.unregisterLocked()
		}
	})
	if s != nil {
		s.consumer.Cancel(ch.conn.server.isStopping.Load())
	}
}

// writeMethod writes m immediately. It is safe to call on any goroutine.
func (ch *channel) writeMethod(m amqpcodec.Method) {
	sock := ch.conn.sock
	sock.EndWrite(amqpcodec.AppendMethod(sock.BeginWrite(), ch.number, m))
}

func (s *consumerSink) Subscribed() {
	ch := s.channel
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.consumers == nil {
		ch.consumers = map[string]*consumerSink{}
	}
	ch.conn.consumerWeight.Add(s.weight)
	ch.consumers[string(s.tag)] = s
	if !s.noWait {
		ch.writeMethod(&amqpcodec.BasicConsumeOk{ConsumerTag: string(s.tag)})
	}
}

func (s *consumerSink) Cancelled() {
	ch := s.channel
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.consumers[string(s.tag)] == s {
		s.unregisterLocked()
		if ch.conn.supportsCancelNotify && ch.state == channelOpen {
			ch.writeMethod(&amqpcodec.BasicCancel{ConsumerTag: string(s.tag), NoWait: true})
		}
	}
}

// unregisterLocked removes s from its channel. The caller holds the channel's mu.
func (s *consumerSink) unregisterLocked() {
	delete(s.channel.consumers, string(s.tag))
	s.channel.conn.consumerWeight.Add(-s.weight)
}

func (s *consumerSink) Ready() bool {
	ch, c := s.channel, s.channel.conn
	if c.sock.Congested() {
		// Check again after setting the flag: the wake-up may have occurred in between.
		c.hasStalledConsumers.Store(true)
		if c.sock.Congested() {
			return false
		}
	}
	return c.pendingRechecks.Load() == 0 && !c.server.isStopping.Load() && !ch.isReleased.Load() && s.hasPrefetchCapacity()
}

func (s *consumerSink) hasPrefetchCapacity() bool {
	return s.noAck || s.channel.consumerUnackedCount.Load() < s.channel.prefetchLimit.Load() && s.channel.conn.isBelowUnackedLimit()
}

func (c *Connection) isBelowUnackedLimit() bool {
	return c.unackedCount.Load() < int64(c.limits.MaxConnectionUnacknowledged)
}

func (s *consumerSink) Offer(d *queue.Delivery) {
	ch := s.channel
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.state != channelOpen || !s.hasPrefetchCapacity() {
		return
	}
	ch.sendDeliveryLocked(s.tag, convert.RenderDelivery(d), d.Retainer, d.Redelivered)
	ch.trackDeliveryLocked(d, s.noAck, &ch.consumerUnackedCount)
}

// trackDeliveryLocked takes d, which was just sent, from its queue. Unless noAck is true,
// it records d as unacknowledged and increments unackedCount. The caller holds ch.mu.
func (ch *channel) trackDeliveryLocked(d *queue.Delivery, noAck bool, unackedCount *atomic.Int64) {
	if noAck {
		d.Take(new(queue.Receipt))
		return
	}
	d.Take(ch.unacked.add(ch.lastDeliveryTag))
	unackedCount.Add(1)
	ch.conn.unackedCount.Add(1)
}

func (ch *channel) handleGet(m *amqpcodec.BasicGet) error {
	c := ch.conn
	if c.sock.Congested() {
		return errRetryAfterWake
	}
	q, err := c.client.OpenQueue(ch.resolveQueueName(m.Queue))
	if err != nil {
		return err
	}
	// basic.get cannot wait for capacity: the client sends no ack until it has the reply.
	if limit := c.limits.MaxUnacknowledged; !m.NoAck && ch.getUnackedCount.Load() >= int64(limit) {
		return newLimitError(amqpcodec.PreconditionFailed, "%d messages from basic.get are unacknowledged on this channel", limit)
	}
	if !m.NoAck && !c.isBelowUnackedLimit() {
		return newLimitError(amqpcodec.PreconditionFailed, "%d messages are unacknowledged on this connection", c.limits.MaxConnectionUnacknowledged)
	}
	c.scheduleTimeoutCheck(c.resolveConsumerTimeout(q.Settings().ConsumerTimeout))
	ch.beginQueueRequest()
	return q.Get(m.NoAck, func(d *queue.Delivery) {
		if d == nil {
			ch.completeQueueRequest(0, &amqpcodec.BasicGetEmpty{})
			return
		}
		ch.withLock(func() { ch.sendGetOkLocked(d, m.NoAck) })
		ch.completeQueueRequest(0, nil)
	})
}

func (ch *channel) sendGetOkLocked(d *queue.Delivery, noAck bool) {
	if ch.state != channelOpen {
		return
	}
	ch.lastDeliveryTag++
	sock, m := ch.conn.sock, convert.RenderDelivery(d)
	out := amqpcodec.AppendMethod(sock.BeginWriteWithSize(m.Size()), ch.number, &amqpcodec.BasicGetOk{
		DeliveryTag: ch.lastDeliveryTag, Redelivered: d.Redelivered, MessageCount: clampToUint32(d.RemainingCount()),
		Exchange: string(m.Exchange), RoutingKey: string(m.Topic),
	})
	sock.EndWrite(ch.appendContent(out, m))
	ch.conn.countSent(m)
	ch.trackDeliveryLocked(d, noAck, &ch.getUnackedCount)
}
