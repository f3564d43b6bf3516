package amqp

import (
	"cmp"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
)

// handleSettlement handles basic.ack, basic.nack and basic.reject.
func (ch *channel) handleSettlement(f amqpcodec.Frame) error {
	var m amqpcodec.BasicNack
	var err error
	outcome := queue.Reject
	switch f.MethodID() {
	case amqpcodec.IDBasicAck:
		var ack amqpcodec.BasicAck
		err = ack.Decode(f.Payload)
		m.DeliveryTag = ack.DeliveryTag
		m.Multiple = ack.Multiple
		outcome = queue.Acknowledge
	case amqpcodec.IDBasicNack:
		err = m.Decode(f.Payload)
		if m.Requeue {
			outcome = queue.Return
		}
	default:
		var reject amqpcodec.BasicReject
		err = reject.Decode(f.Payload)
		m.DeliveryTag = reject.DeliveryTag
		if reject.Requeue {
			outcome = queue.Fail
		}
	}
	if err != nil {
		return err
	}
	deliveries, found := ch.removeUnacked(m.DeliveryTag, m.Multiple)
	if !found {
		return amqpcodec.Errorf(amqpcodec.PreconditionFailed, "unknown delivery tag %d", m.DeliveryTag)
	}
	if t := ch.transaction; t != nil {
		t.settlements[outcome] = append(t.settlements[outcome], deliveries...)
	} else {
		ch.conn.batch.addSettlements(ch, outcome, deliveries)
	}
	return nil
}

// removeUnacked calls unackedList.remove under ch.mu. The result is valid until the next
// call.
func (ch *channel) removeUnacked(tag uint64, multiple bool) (deliveries []unackedDelivery, found bool) {
	b := ch.conn.batch
	ch.mu.Lock()
	defer ch.mu.Unlock()
	b.removedDeliveries, found = ch.unacked.remove(b.removedDeliveries[:0], tag, multiple)
	return b.removedDeliveries, found
}

func (ch *channel) requeueAll(outcome queue.Outcome) {
	deliveries, _ := ch.removeUnacked(0, true)
	ch.conn.batch.addSettlements(ch, outcome, deliveries)
	ch.conn.batch.flushSettlements()
}

func (ch *channel) handleRecover(requeue, noWait bool) error {
	if !requeue {
		return amqpcodec.Errorf(amqpcodec.NotImplemented, "requeue=false")
	}
	ch.requeueAll(queue.Return)
	ch.replyInOrder(noWait, &amqpcodec.BasicRecoverOk{})
	return nil
}

// releasePrefetchCapacity subtracts receipts from the unacknowledged counts, and reports
// whether the channel was at its prefetch limit.
func (ch *channel) releasePrefetchCapacity(receipts []queue.Receipt) (wasFull bool) {
	var consumerCount int64
	for i := range receipts {
		if receipts[i].Consumer().Tag != "" { // basic.get is exempt from the prefetch limit
			consumerCount++
		}
	}
	if getCount := int64(len(receipts)) - consumerCount; getCount > 0 {
		ch.getUnackedCount.Add(-getCount)
	}
	if c, n := ch.conn, int64(len(receipts)); c.unackedCount.Add(-n)+n >= int64(c.limits.MaxConnectionUnacknowledged) {
		c.hasStalledConsumers.Store(true) // resume the consumers of all channels
		c.sock.Wake()
	}
	return ch.consumerUnackedCount.Add(-consumerCount)+consumerCount >= ch.prefetchLimit.Load()
}

func (ch *channel) handleQos(m *amqpcodec.BasicQos) error {
	if m.PrefetchSize != 0 {
		return amqpcodec.Errorf(amqpcodec.NotImplemented, "prefetch_size!=0 (%d)", m.PrefetchSize)
	}
	global := m.PrefetchCount
	if !m.Global {
		global = 0 // as in RabbitMQ, this removes an earlier global limit
		ch.withLock(func() { ch.prefetch = m.PrefetchCount })
		if ch.conn.expectsLivePrefetchUpdate() {
			for _, s := range ch.listConsumers() {
				s.consumer.SetPrefetch(int(m.PrefetchCount))
			}
		}
	}
	ch.withLock(func() { ch.globalPrefetch = global })
	ch.prefetchLimit.Store(int64(cmp.Or(int(global), ch.conn.limits.MaxUnacknowledged)))
	ch.resumeConsumers()
	ch.replyInOrder(false, &amqpcodec.BasicQosOk{})
	return nil
}

// expectsLivePrefetchUpdate reports whether the client expects basic.qos to apply to
// existing consumers. Celery raises its prefetch for each countdown task that it holds,
// and py-amqp sets the global flag for that only if the server's product is RabbitMQ.
func (p *peerInfo) expectsLivePrefetchUpdate() bool {
	v, _ := p.properties.Get("product")
	product, _ := v.Text()
	return string(product) == "py-amqp"
}
