package amqp

import (
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
)

type channelState uint8

const (
	channelOpen    channelState = iota
	channelClosing              // channel.close was sent; only close and close-ok are handled
	channelClosed               // removed once its last reply is sent
)

// channel is one AMQP channel of a Connection.
//
// States: a channel starts in channelOpen. An error moves it to channelClosing, and
// the client's channel.close to channelClosed. It leaves Connection.channels when
// channel.close-ok has been received or sent.
//
// Invariants:
//   - Replies leave in request order, each after the fsync of the change it confirms.
//   - Delivery tags are assigned and written under mu, so they increase on the wire.
//   - Only a channel in channelOpen accepts deliveries. Closing it requeues every
//     unacknowledged delivery.
//   - Confirm mode and transaction mode are mutually exclusive.
//
// Locks: mu is acquired after a queue's lock or Connection.mu, and before the socket's
// write lock. No code may acquire a queue's lock while it holds mu.
//
// Goroutines: the connection's event loop handles all frames. The methods of
// consumerSink, Reply and the callbacks of queue requests run on any goroutine.
type channel struct {
	conn   *Connection
	number uint16

	// The event loop owns these fields.
	replyState
	partialPublish    *partialPublish
	lastDeclaredQueue string
	replyAddress      string

	// The event loop writes these fields under mu, and may read them without it.
	state            channelState
	isConfirmMode    bool
	transaction      *transaction // nil unless the channel is in transaction mode
	prefetch         uint16       // applies to new consumers
	globalPrefetch   uint16
	replyConsumerTag []byte // nil without a direct reply-to consumer

	// mu guards the fields of this group.
	mu              sync.Mutex
	consumers       map[string]*consumerSink
	unacked         unackedList
	lastDeliveryTag uint64
	queueResponse   *frontend.Reply[amqpcodec.Method] // from completeQueueRequest to flushReplies

	// consumerUnackedCount counts unacknowledged deliveries to consumers. prefetchLimit
	// bounds it, and is globalPrefetch or, if that is zero, Limits.MaxUnacknowledged.
	consumerUnackedCount, prefetchLimit atomic.Int64
	getUnackedCount                     atomic.Int64 // unacknowledged deliveries by basic.get
	isReleased                          atomic.Bool  // state != channelOpen, readable without mu

	publishedCount, confirmedCount, returnedCount, acknowledgedCount atomic.Uint64
}

// findChannel returns the channel with the given number, or nil.
func (c *Connection) findChannel(number uint16) *channel {
	if c.cachedChannel == nil || c.cachedChannel.number != number {
		c.cachedChannel = c.channels[number]
	}
	return c.cachedChannel
}

// openChannel handles a frame for a channel number that is not in use.
func (c *Connection) openChannel(f amqpcodec.Frame) error {
	m, _ := decodeMethod(f)
	switch m.(type) {
	case *amqpcodec.ChannelOpen:
	case *amqpcodec.ChannelCloseOk: // both peers closed the channel simultaneously
		return nil
	default:
		return amqpcodec.Errorf(amqpcodec.ChannelError, "expected 'channel.open' on channel %d", f.Channel)
	}
	if len(c.channels) >= int(c.channelMax) { // as in RabbitMQ, it bounds the count and not the number
		return newLimitError(amqpcodec.NotAllowed, "number of channels opened has reached the negotiated channel_max (%d)", c.channelMax)
	}
	if !c.channelGrowthLimit.AllowsGrowth(c.server.gate, len(c.channels), 1) {
		return broker.NewOutOfMemoryError("channel")
	}
	ch := &channel{conn: c, number: f.Channel}
	ch.prefetchLimit.Store(int64(c.limits.MaxUnacknowledged))
	c.mu.Lock()
	c.channels[ch.number] = ch
	c.mu.Unlock()
	c.sendMethod(ch.number, &amqpcodec.ChannelOpenOk{})
	return nil
}

func (c *Connection) removeChannel(ch *channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.channels, ch.number)
	c.cachedChannel = nil
}

// withLock calls change with ch.mu held.
func (ch *channel) withLock(change func()) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	change()
}

// handleFrame handles f. extraBytes is the number of bytes of remainingInput that it also
// consumed.
func (ch *channel) handleFrame(f amqpcodec.Frame, remainingInput []byte) (extraBytes int, err error) {
	if ch.state != channelOpen {
		ch.handleFrameWhileClosing(f)
		return 0, nil
	}
	if ch.partialPublish != nil {
		return 0, ch.handleContentFrame(f)
	}
	if isSettlement(f) {
		return 0, ch.handleSettlement(f)
	}
	ch.conn.batch.flushSettlements()
	if isMethod(f, amqpcodec.IDBasicPublish) {
		return ch.beginPublish(f, remainingInput)
	}
	m, err := decodeMethod(f)
	if err != nil {
		return 0, err
	}
	return 0, ch.handleMethod(m)
}

func (ch *channel) handleMethod(method amqpcodec.Method) error {
	switch m := method.(type) {
	case *amqpcodec.ChannelClose:
		ch.closeWithMethod(channelClosed, &amqpcodec.ChannelCloseOk{})
		return nil
	case *amqpcodec.ChannelOpen:
		return amqpcodec.Errorf(amqpcodec.ChannelError, "second 'channel.open' seen")
	case *amqpcodec.ChannelFlow:
		if !m.Active {
			return amqpcodec.Errorf(amqpcodec.NotImplemented, "active=false")
		}
		ch.replyInOrder(false, &amqpcodec.ChannelFlowOk{Active: true})
		return nil
	case *amqpcodec.ExchangeDeclare:
		return ch.handleExchangeDeclare(m)
	case *amqpcodec.ExchangeDelete:
		return ch.handleExchangeDelete(m)
	case *amqpcodec.ExchangeBind:
		return ch.handleExchangeBind(m)
	case *amqpcodec.ExchangeUnbind:
		return ch.handleExchangeUnbind(m)
	case *amqpcodec.QueueDeclare:
		return ch.handleQueueDeclare(m)
	case *amqpcodec.QueueBind:
		return ch.handleQueueBind(m)
	case *amqpcodec.QueueUnbind:
		return ch.handleQueueUnbind(m)
	case *amqpcodec.QueuePurge:
		return ch.handleQueuePurge(m)
	case *amqpcodec.QueueDelete:
		return ch.handleQueueDelete(m)
	case *amqpcodec.BasicQos:
		return ch.handleQos(m)
	case *amqpcodec.BasicConsume:
		return ch.handleConsume(m)
	case *amqpcodec.BasicCancel:
		ch.cancelConsumer(m.ConsumerTag)
		ch.replyInOrder(m.NoWait, &amqpcodec.BasicCancelOk{ConsumerTag: m.ConsumerTag})
		return nil
	case *amqpcodec.BasicCancelOk: // some clients answer a cancel from the server
		return nil
	case *amqpcodec.BasicGet:
		return ch.handleGet(m)
	case *amqpcodec.BasicRecover:
		return ch.handleRecover(m.Requeue, false)
	case *amqpcodec.BasicRecoverAsync:
		return ch.handleRecover(m.Requeue, true)
	case *amqpcodec.ConfirmSelect:
		return ch.handleConfirmSelect(m.NoWait)
	case *amqpcodec.TxSelect:
		return ch.handleTxSelect()
	case *amqpcodec.TxCommit:
		return ch.handleTxCommit()
	case *amqpcodec.TxRollback:
		return ch.handleTxRollback()
	}
	return amqpcodec.Errorf(amqpcodec.CommandInvalid, "unexpected %v on channel %d", amqpcodec.IDOf(method), ch.number)
}

func (ch *channel) handleFrameWhileClosing(f amqpcodec.Frame) {
	switch m, _ := decodeMethod(f); m.(type) {
	case *amqpcodec.ChannelClose:
		ch.closeWithMethod(channelClosed, &amqpcodec.ChannelCloseOk{})
	case *amqpcodec.ChannelCloseOk:
		ch.conn.removeChannel(ch)
	}
}

// closeWithError reports err and sends it in channel.close. cause is the failed method, or
// 0.
func (ch *channel) closeWithError(err error, cause amqpcodec.MethodID) {
	if ch.state == channelOpen {
		e := toProtocolError(err)
		ch.conn.reportError("channel closed", err)
		ch.closeWithMethod(channelClosing, &amqpcodec.ChannelClose{ReplyCode: e.Code, ReplyText: e.Error(), Cause: cause})
	}
}

// closeWithMethod releases the channel and enqueues last as its final reply.
func (ch *channel) closeWithMethod(state channelState, last amqpcodec.Method) {
	ch.releaseResources()
	ch.withLock(func() { ch.state = state })
	ch.hasQueueRequest = false
	ch.enqueueReply(0, last)
}

// releaseResources cancels the channel's consumers, discards its uncommitted work and
// requeues its unacknowledged deliveries.
func (ch *channel) releaseResources() {
	c, outcome := ch.conn, queue.Fail
	ch.isReleased.Store(true)
	ch.withLock(func() { ch.state = channelClosed })
	c.batch.flushSettlements()
	if c.server.isStopping.Load() {
		outcome = queue.Release
	}
	for _, s := range ch.listConsumers() {
		ch.cancelConsumer(s.consumer.Tag)
	}
	ch.cancelReplyConsumer()
	ch.discardPartialPublish()
	ch.discardTransaction()
	ch.requeueAll(outcome)
}
