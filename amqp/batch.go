package amqp

import (
	"sync"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
)

// batch is the scratch memory of one call from the event loop. It is pooled, so an idle
// connection has none.
type batch struct {
	publishes broker.Batch
	message   message.Message

	receivedCount, receivedBytes uint64

	// Consecutive settlements with the same channel and outcome are buffered here.
	settlementChannel *channel
	settlementOutcome queue.Outcome
	removedDeliveries []unackedDelivery
	receipts          []queue.Receipt
}

var batchPool = sync.Pool{New: func() any { return new(batch) }}

func (c *Connection) beginBatch(now clock.Time) {
	c.now, c.batch = now, batchPool.Get().(*batch)
}

// endBatch flushes settlements, publishes, replies and metrics, and returns the batch to
// batchPool.
func (c *Connection) endBatch() {
	b := c.batch
	b.flushSettlements()
	b.publishes.End()
	c.flushReplies()
	traffic := &c.server.monitor.AMQP
	if b.receivedCount > 0 {
		traffic.Received.Add(b.receivedCount)
		traffic.ReceivedBytes.Add(b.receivedBytes)
	}
	if c.sentCount.Load() > 0 {
		traffic.Sent.Add(c.sentCount.Swap(0))
		traffic.SentBytes.Add(c.sentBytes.Swap(0))
	}
	b.receivedCount = 0
	b.receivedBytes = 0
	c.batch = nil
	batchPool.Put(b)
}

// addSettlements buffers deliveries for flushSettlements. It flushes first if ch or
// outcome differs from that of the buffered ones.
func (b *batch) addSettlements(ch *channel, outcome queue.Outcome, deliveries []unackedDelivery) {
	if b.settlementChannel != ch || b.settlementOutcome != outcome {
		b.flushSettlements()
		b.settlementChannel, b.settlementOutcome = ch, outcome
	}
	for i := range deliveries {
		b.receipts = append(b.receipts, deliveries[i].receipt)
	}
}

func (b *batch) flushSettlements() { b.flushSettlementsTo(nil) }

// flushSettlementsTo passes the buffered settlements to transaction, or directly to the
// broker if transaction is nil.
func (b *batch) flushSettlementsTo(transaction *broker.Transaction) {
	ch := b.settlementChannel
	if ch == nil {
		return
	}
	if b.settlementOutcome == queue.Acknowledge {
		ch.acknowledgedCount.Add(uint64(len(b.receipts)))
	}
	wasFull := ch.releasePrefetchCapacity(b.receipts)
	if transaction != nil {
		transaction.Settle(b.receipts, b.settlementOutcome)
	} else {
		ch.conn.client.Settle(b.receipts, b.settlementOutcome)
	}
	b.settlementChannel, b.receipts = nil, b.receipts[:0]
	if wasFull {
		ch.resumeConsumers()
	}
}
