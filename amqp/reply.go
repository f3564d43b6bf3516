package amqp

import (
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
)

// pendingReply is a method or, if method is nil, a range of publisher confirms.
type pendingReply struct {
	method amqpcodec.Method
	// lastPublishTag is the inclusive end of the range.
	lastPublishTag uint64
	isNack         bool
}

// replyState keeps a channel's replies in request order.
type replyState struct {
	replies frontend.ReplyQueue[pendingReply]
	// lastPublishTag is the last tag assigned to a publish in confirm mode, and
	// lastConfirmedTag the last tag for which an ack or nack was sent.
	lastPublishTag, lastConfirmedTag uint64
	// canExtendConfirmRange is true if the last reply is a confirm range of the current
	// batch. Extending ranges across batches could delay the first confirm indefinitely.
	canExtendConfirmRange bool
	// While hasUnansweredMethod is true, the channel handles only settlements.
	hasUnansweredMethod bool
	hasQueueRequest     bool // an asynchronous queue operation is in progress
	isFlushScheduled    bool // the channel is in Connection.channelsToFlush
}

func (ch *channel) scheduleFlush() {
	if !ch.isFlushScheduled {
		ch.isFlushScheduled = true
		ch.conn.channelsToFlush = append(ch.conn.channelsToFlush, ch)
	}
}

// enqueueReply enqueues method, to be sent once the journal is synced through position.
func (ch *channel) enqueueReply(position broker.Position, method amqpcodec.Method) {
	ch.replies.Append(position, pendingReply{method: method})
	ch.canExtendConfirmRange, ch.hasUnansweredMethod = false, true
	ch.scheduleFlush()
}

// replyInOrder enqueues the reply to a method that made no durable change, unless noWait
// is true.
func (ch *channel) replyInOrder(noWait bool, reply amqpcodec.Method) {
	ch.replyAfterSync(0, noWait, reply)
}

// replyAfterSync enqueues reply, to be sent once the journal is synced through position,
// unless noWait is true.
func (ch *channel) replyAfterSync(position broker.Position, noWait bool, reply amqpcodec.Method) {
	if !noWait {
		ch.enqueueReply(position, reply)
	}
}

// beginQueueRequest suspends the channel's methods until completeQueueRequest is called.
func (ch *channel) beginQueueRequest() {
	ch.hasQueueRequest, ch.hasUnansweredMethod = true, true
	ch.scheduleFlush()
}

// completeQueueRequest passes the result of a queue operation to the event loop. It is
// safe to call on any goroutine. method is nil if there is no reply to send.
func (ch *channel) completeQueueRequest(position broker.Position, method amqpcodec.Method) {
	ch.withLock(func() { ch.queueResponse = &frontend.Reply[amqpcodec.Method]{Position: position, Value: method} })
	ch.conn.sock.Wake()
}

// enqueueConfirm assigns the next publish tag and enqueues its ack or nack, to be sent
// once the journal is synced through position.
func (ch *channel) enqueueConfirm(position broker.Position, nack bool) {
	ch.lastPublishTag++
	if ch.canExtendConfirmRange {
		// A confirm that needs no fsync must not wait for a later publish that needs one.
		if confirmRange := ch.replies.Last(); confirmRange.Value.isNack == nack && (confirmRange.Position != 0 || position == 0) {
			confirmRange.Value.lastPublishTag, confirmRange.Position = ch.lastPublishTag, max(confirmRange.Position, position)
			return
		}
	}
	ch.replies.Append(position, pendingReply{lastPublishTag: ch.lastPublishTag, isNack: nack})
	ch.canExtendConfirmRange = true
	ch.scheduleFlush()
}

// flushReplies sends the replies whose positions are synced, and requests an fsync for the
// others.
func (ch *channel) flushReplies() {
	c := ch.conn
	ch.canExtendConfirmRange = false
	if ch.hasQueueRequest {
		var response *frontend.Reply[amqpcodec.Method]
		ch.withLock(func() { response, ch.queueResponse = ch.queueResponse, nil })
		ch.hasQueueRequest = response == nil
		if response != nil && response.Value != nil {
			ch.enqueueReply(response.Position, response.Value)
		}
	}
	ch.replies.Flush(c.server.gate, func(replies []frontend.Reply[pendingReply]) {
		out := c.sock.BeginWrite()
		c.endReplyWrite(len(out), ch.appendReplies(out, replies))
	})
	ch.replies.RequestSync(c.server.gate, c.sock)
	ch.hasUnansweredMethod = ch.hasQueueRequest || ch.replies.Len() > 0 && ch.replies.Last().Value.method != nil
	if ch.state == channelClosed && !ch.hasUnansweredMethod && c.channels[ch.number] == ch {
		c.removeChannel(ch)
	}
}

func (ch *channel) appendReplies(out []byte, replies []frontend.Reply[pendingReply]) []byte {
	for i := range replies {
		r := replies[i].Value
		if r.method != nil {
			out = amqpcodec.AppendMethod(out, ch.number, r.method)
			continue
		}
		if i+1 < len(replies) && replies[i+1].Value.method == nil && replies[i+1].Value.isNack == r.isNack {
			continue
		}
		count := r.lastPublishTag - ch.lastConfirmedTag
		ch.lastConfirmedTag = r.lastPublishTag
		if r.isNack {
			out = (&amqpcodec.BasicNack{DeliveryTag: r.lastPublishTag, Multiple: count > 1}).Append(out, ch.number)
		} else {
			out = (&amqpcodec.BasicAck{DeliveryTag: r.lastPublishTag, Multiple: count > 1}).Append(out, ch.number)
			ch.confirmedCount.Add(count)
		}
	}
	return out
}

// flushReplies flushes each channel in channelsToFlush, and keeps those with pending
// replies.
func (c *Connection) flushReplies() {
	c.channelsToFlush = slices.DeleteFunc(c.channelsToFlush, func(ch *channel) bool {
		ch.flushReplies()
		ch.isFlushScheduled = ch.hasQueueRequest || ch.replies.Len() > 0
		return !ch.isFlushScheduled
	})
}
