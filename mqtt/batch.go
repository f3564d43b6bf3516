package mqtt

import (
	"math"
	"slices"
	"sync"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/session"
)

// batch holds the reusable buffers of one call from the event loop. Work that would
// take a lock or a shared counter for each packet is accumulated here and done once.
type batch struct {
	options *Options
	now     clock.Time

	publishes  broker.Batch
	publish    mqttcodec.Publish
	subscribe  mqttcodec.Subscribe
	message    message.Message
	properties []byte
	// clientID and username are set once the batch has a publish.
	clientID, username []byte

	out            []byte                     // replies that need no fsync
	pendingReplies frontend.Reply[replyBatch] // the replies that wait for an fsync
	pubackIDs      []uint16                   // PUBACKs

	receivedCount, receivedBytes uint64
}

var batchPool = sync.Pool{New: func() any { return new(batch) }}

func (c *conn) beginBatch(now clock.Time) *batch {
	b := batchPool.Get().(*batch)
	b.options, b.now = c.listener.options.Load(), now
	return b
}

func (c *conn) finishBatch(b *batch) {
	m := c.listener.Monitor
	b.publishes.End() // first, so that deliveries are written before acknowledgements
	if c.state == connected {
		c.applyPubacks(b)
		c.flushReplies(b)
		c.awaitSync(b)
	}
	if b.receivedCount > 0 {
		m.MQTT.Received.Add(b.receivedCount)
		m.MQTT.ReceivedBytes.Add(b.receivedBytes)
	}
	b.publish, b.message = mqttcodec.Publish{}, message.Message{}
	b.clientID = b.clientID[:0]
	b.out = b.out[:0]
	b.pubackIDs = b.pubackIDs[:0]
	b.pendingReplies = frontend.Reply[replyBatch]{}
	b.receivedCount = 0
	b.receivedBytes = 0
	batchPool.Put(b)
}

func (c *conn) applyPubacks(b *batch) {
	if len(b.pubackIDs) > 0 {
		c.session.HandlePubacks(b.pubackIDs)
		b.pubackIDs = b.pubackIDs[:0]
	}
}

func (c *conn) flushReplies(b *batch) {
	c.writeReplies(b.out)
	b.out = b.out[:0]
}

// writeReplies writes replies. Reading continues while a client is slow to read its
// deliveries, but pauses once it has also left 64 KiB of replies unread.
func (c *conn) writeReplies(replies []byte) {
	if len(replies) == 0 {
		return
	}
	c.transport.EndWrite(append(c.transport.BeginWrite(), replies...))
	if !c.transport.Congested() {
		return
	}
	c.unreadReplyBytes = uint16(min(int(c.unreadReplyBytes)+len(replies), math.MaxUint16))
	if c.unreadReplyBytes == math.MaxUint16 {
		c.pauseReading(pauseUnreadReplies)
	}
}

// replyQueue holds the replies that wait for an fsync, and all later replies.
type replyQueue struct {
	data        []byte
	batches     frontend.ReplyQueue[replyBatch]
	batchedSize int // how much of data the batches cover
	pubackCount int
}

// replyBatch describes the queued replies of one batch.
type replyBatch struct {
	replaySequence session.ReplaySequence
	size           int // in replyQueue.data
	pubackCount    int
}

func (r *replyBatch) add(other replyBatch) {
	r.replaySequence = max(r.replaySequence, other.replaySequence)
	r.size += other.size
	r.pubackCount += other.pubackCount
}

// maxPendingReplyBytes is the size of the reply queue above which reading pauses.
const maxPendingReplyBytes = 64 << 10

var replyQueuePool = sync.Pool{New: func() any { return new(replyQueue) }}

// getReplyBuffer returns the buffer for a reply that may be sent only once the journal
// is synced through the given position. It guarantees that acknowledged data is on
// disk, and keeps replies in order.
func (c *conn) getReplyBuffer(b *batch, at broker.Position) *[]byte {
	if c.replies == nil {
		if c.listener.gate.IsSynced(at) {
			return &b.out
		}
		c.replies = replyQueuePool.Get().(*replyQueue)
	}
	b.pendingReplies.Position = max(b.pendingReplies.Position, at)
	return &c.replies.data
}

// awaitSync registers the batch's queued replies, if any, to be sent after their
// fsync.
func (c *conn) awaitSync(b *batch) {
	q := c.replies
	if q == nil {
		return
	}
	position, added := b.pendingReplies.Position, b.pendingReplies.Value
	added.size = len(q.data) - q.batchedSize
	q.batchedSize = len(q.data)
	if last := q.batches.Last(); last != nil && position <= last.Position {
		last.Value.add(added)
	} else {
		q.batches.Append(position, added)
		q.batches.RequestSync(c.listener.gate, c.transport)
	}
	if len(q.data) > maxPendingReplyBytes {
		c.pauseReading(pauseReplySync)
	}
}

// sendSyncedReplies sends the queued replies whose positions are synced. b has not
// queued any.
func (c *conn) sendSyncedReplies(b *batch) {
	q := c.replies
	if q == nil {
		return
	}
	var done replyBatch
	q.batches.Flush(c.listener.gate, func(synced []frontend.Reply[replyBatch]) {
		for _, reply := range synced {
			done.add(reply.Value)
		}
	})
	c.writeReplies(q.data[:done.size])
	q.data = slices.Delete(q.data, 0, done.size)
	q.batchedSize -= done.size
	q.pubackCount -= done.pubackCount
	if len(q.data) <= maxPendingReplyBytes {
		c.resumeReading(pauseReplySync, b.now)
	}
	if q.batches.Len() == 0 {
		c.replies = nil
		replyQueuePool.Put(q)
	}
	if done.replaySequence != 0 && c.state == connected {
		c.session.StartReplays(done.replaySequence)
	}
}
