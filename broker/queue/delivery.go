package queue

import (
	"sync"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Delivery is a message that is offered to a consumer. It is valid only during the
// call that receives it.
type Delivery struct {
	// Message is in the format that it was published in.
	Message  *message.Message
	Retainer message.Retainer // retains Message's payload
	// Buffer is for the consumer, to convert Message to its own format.
	Buffer *message.Buffer

	// DeliveryCount is how often a quorum queue has had the message returned.
	DeliveryCount int64
	// StreamOffset is set if IsFromStream is.
	StreamOffset int64
	IsFromStream bool
	Redelivered  bool
	// HasBCC says that the message has a BCC header, which the consumer must not see.
	HasBCC bool

	consumer *Consumer
	level    *priorityLevel // nil in a stream
}

// Take accepts the message, which must not be read afterwards. Unless the consumer
// has NoAck, it fills in a zero receipt, which must be passed to Settle.
func (d *Delivery) Take(r *Receipt) {
	c, container := d.consumer, d.consumer.container
	container.counters.Delivered++
	if d.Redelivered {
		container.counters.Redelivered++
	}
	if d.IsFromStream {
		c.reader.cursor.Advance()
	} else {
		d.level.takeHead(&r.item)
	}
	if c.NoAck {
		container.removeItem(d.level.Backlog, &r.item)
		return
	}
	r.consumer, r.level = c, d.level
	c.unackedCount++
	container.unackedCount++
}

// RemainingCount is the number of ready messages behind one that Get offers.
func (d *Delivery) RemainingCount() int64 {
	count, _ := d.consumer.source.(*Queue).countReady()
	return count - 1
}

// workspace is the scratch memory of one dispatch or one transfer.
type workspace struct {
	delivery Delivery
	buffer   message.Buffer
	tx       store.Tx
	// deadLetter and annotations hold the dead letter that is being published.
	deadLetter  message.Message
	annotations fieldtable.Table
	// The removed items of one backlog are written as one journal record.
	removed []store.Item
	backlog *store.Backlog
}

var workspacePool = sync.Pool{New: func() any { return new(workspace) }}

func (b *containerBase) acquireWorkspace() *workspace {
	if b.scratch == nil {
		b.scratch = workspacePool.Get().(*workspace)
	}
	return b.scratch
}

// releaseWorkspace writes the collected removals and returns the workspace to its
// pool.
func (b *containerBase) releaseWorkspace() {
	if w := b.scratch; w != nil {
		w.flushRemovals()
		b.scratch = nil
		workspacePool.Put(w)
	}
}

// removeItem removes a taken item from the store by the end of the dispatch.
func (b *containerBase) removeItem(backlog *store.Backlog, item *store.Item) {
	w := b.acquireWorkspace()
	if w.backlog != backlog || len(w.removed) == maxDispatchSteps {
		w.flushRemovals()
	}
	w.backlog = backlog
	w.removed = append(w.removed, *item)
}

func (w *workspace) flushRemovals() {
	if w.backlog != nil {
		w.backlog.Remove(w.removed...)
		w.backlog, w.removed = nil, w.removed[:0]
	}
}

// peekReady returns the first ready item of l. It returns nil if that is not available
// yet; another dispatch then follows.
func (q *Queue) peekReady(l *priorityLevel) *store.Item {
	if l.hasPendingRemovals() {
		return nil
	}
	item := q.peekHead(l)
	if item != nil && itemMark(item.Mark).removalReason() != reasonNone { // rejected just before a restart
		l.adjustPendingRemovals(+1, item.Size())
		q.scheduleNoLaterThan(q.env.Scheduler.Now())
		return nil
	}
	return item
}

// peekHead returns l.Peek(). If no consumer is ready, it schedules the release of the
// cache that Peek fills.
func (q *Queue) peekHead(l *priorityLevel) *store.Item {
	if q.releaseCacheAt == 0 && len(q.readyConsumers) == 0 && !q.isDeleted {
		q.releaseCacheAt = q.env.Scheduler.Now().Add(cacheIdleTimeout)
		q.scheduleNoLaterThan(q.releaseCacheAt)
	}
	return l.Peek()
}

// prepareDelivery returns the delivery of item, which Peek returned, to c.
func (q *Queue) prepareDelivery(l *priorityLevel, item *store.Item, c *Consumer) *Delivery {
	mark, d := itemMark(item.Mark), q.newDelivery(item, c)
	d.level, d.IsFromStream = l, false
	d.DeliveryCount, d.HasBCC = mark.deliveryCount(), mark&markHasBCC != 0
	d.Redelivered = item.Requeued || item.Recovered() || mark&markDelivered != 0
	return d
}

// newDelivery returns the workspace's delivery with the message and the consumer
// set. The caller sets the other fields.
func (b *containerBase) newDelivery(item *store.Item, c *Consumer) *Delivery {
	w, m := b.acquireWorkspace(), item.Message()
	d := &w.delivery
	d.Message, d.Retainer = &m.Message, m
	d.Buffer, d.consumer = &w.buffer, c
	return d
}
