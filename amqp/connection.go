package amqp

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/transport"
)

// connectionState is a connection's position in the opening or closing handshake.
type connectionState uint8

const (
	stateAwaitingHeader connectionState = iota
	stateAwaitingStartOk
	stateAwaitingTuneOk
	stateAwaitingOpen
	stateOpen
	stateAwaitingCloseOk
	stateClosed
)

const closeTimeout = 3 * time.Second

// Connection is the server side of one client connection. Its exported methods are
// safe for concurrent use.
//
// States: state advances through the connectionState constants in order. An error or
// a close skips ahead to stateAwaitingCloseOk or stateClosed.
//
// Invariants:
//   - The connection is registered with the broker, and has channels, only in stateOpen.
//   - batch is non-nil only during a call from the event loop.
//   - Queue deliveries are suspended while pendingRechecks is positive.
//   - pendingBytes is included in Server.pendingBytes, and is zero after stateOpen.
//
// Locks: mu guards the channels map and is acquired before channel.mu.
//
// Goroutines: a connection has none of its own. One transport event loop calls the
// methods of handler. Other goroutines set an atomic field and call sock.Wake, or
// deliver a message through a channel.
type Connection struct {
	server *Server
	sock   *transport.Conn
	limits *Limits

	// These fields are immutable once the connection is open.
	peerInfo
	user       *auth.User
	client     *broker.Client
	vhostName  string
	openedAt   time.Time
	frameMax   int
	channelMax uint16
	heartbeat  time.Duration

	// The event loop writes channels under mu and reads it without. Other goroutines
	// read it under mu.
	mu       sync.Mutex
	channels map[uint16]*channel

	// Any goroutine sets these fields, and Wake acts on them.
	closeReason          atomic.Pointer[string]
	isEvicted            atomic.Bool   // evicted from Server.pendingConnections
	pendingRechecks      atomic.Int32  // RecheckPermissions calls that Wake has not handled
	hasStalledConsumers  atomic.Bool   // Wake must resume the consumers
	sentCount, sentBytes atomic.Uint64 // not yet added to the metrics

	// These are totals over all channels.
	unackedCount, consumerWeight atomic.Int64

	// The event loop owns the remaining fields.
	loginState
	backpressureState
	timers
	state            connectionState
	now              clock.Time
	batch            *batch
	cachedChannel    *channel   // the last result of findChannel
	channelsToFlush  []*channel // channels with pending replies
	isReadPaused     bool
	unreadReplyBytes int // written since the output became congested
	pendingBytes     int // in open transactions and partially received messages

	channelGrowthLimit, consumerGrowthLimit frontend.AlarmGrowthLimit
}

// handler implements transport.Handler for a Connection. Only the event loop calls it.
type handler Connection

func (h *handler) Receive(in []byte, now clock.Time) int {
	c := (*Connection)(h)
	c.beginBatch(now)
	defer c.endBatch()
	c.lastInputAt = now
	consumed, isStalled := c.processInput(in, false)
	if isStalled {
		c.isReadPaused = true
		c.sock.PauseReading()
	}
	return consumed
}

// Wake handles every asynchronous event, since a wake-up does not identify its cause.
// Input that still cannot be handled pauses reading again.
func (h *handler) Wake(now clock.Time) {
	c := (*Connection)(h)
	c.beginBatch(now)
	defer c.endBatch()
	if !c.sock.Congested() {
		c.unreadReplyBytes = 0
	}
	if c.isEvicted.Load() && c.state < stateOpen {
		c.rejectPendingConnection()
		return
	}
	c.finishLogin()
	if n := c.pendingRechecks.Load(); n > 0 {
		c.applyAccessChanges()
		c.pendingRechecks.Add(-n)
		c.hasStalledConsumers.Store(true)
	}
	c.resumeAfterBackpressure()
	if c.hasStalledConsumers.Swap(false) {
		for _, ch := range c.channels {
			ch.resumeConsumers()
		}
	}
	if c.isReadPaused {
		c.isReadPaused = false
		c.sock.ResumeReading()
	}
}

func (h *handler) Shutdown(now clock.Time) {
	c := (*Connection)(h)
	c.beginBatch(now)
	defer c.endBatch()
	c.server.isStopping.Store(true)
	if c.state == stateOpen {
		c.sendClose(amqpcodec.Errorf(amqpcodec.ConnectionForced, "broker forced connection closure with reason 'shutdown'"), 0)
	}
	c.closeSocket()
}

func (h *handler) Closed(cause error, now clock.Time) {
	c := (*Connection)(h)
	c.beginBatch(now)
	defer c.endBatch()
	switch {
	case errors.Is(cause, transport.ErrStalled), errors.Is(cause, transport.ErrOverBudget):
		c.recordRefusal(monitor.RefusedLimit, cause.Error())
	case errors.Is(cause, transport.ErrServerClosed):
		c.server.isStopping.Store(true)
	case cause != nil && !errors.Is(cause, io.EOF):
		c.logEvent("connection lost", cause)
	}
	c.releaseResources(stateClosed)
}

// Close closes the connection and sends reason to the client.
func (c *Connection) Close(reason string) {
	c.closeReason.CompareAndSwap(nil, &reason)
	c.RecheckPermissions()
}

// EvictBeforeLogin implements frontend.Evictor.
func (c *Connection) EvictBeforeLogin() {
	c.isEvicted.Store(true)
	c.sock.Wake()
}

// RecheckPermissions suspends deliveries until the event loop has run applyAccessChanges.
func (c *Connection) RecheckPermissions() {
	c.pendingRechecks.Add(1)
	c.sock.Wake()
}

// applyAccessChanges closes the connection if Close was called or its user lost access to
// the virtual host, and each channel that consumes without read permission.
func (c *Connection) applyAccessChanges() {
	if c.state != stateOpen {
		return
	}
	if reason := c.closeReason.Load(); reason != nil {
		c.closeWithError(amqpcodec.Errorf(amqpcodec.ConnectionForced, "%s", *reason), 0)
	} else if err := c.client.CheckAccess(); err != nil {
		c.closeWithError(toOpenError(err), 0)
	}
	for _, ch := range c.channels {
		for _, s := range ch.listConsumers() {
			if err := c.client.CheckRead(s.queue.Name); err != nil {
				ch.closeWithError(err, 0)
				break
			}
		}
	}
}

// sendMethod writes m immediately, bypassing the reply queue. Only the event loop calls
// it.
func (c *Connection) sendMethod(channel uint16, m amqpcodec.Method) {
	out := c.sock.BeginWrite()
	c.endReplyWrite(len(out), amqpcodec.AppendMethod(out, channel, m))
}

// endReplyWrite completes the write of out[start:], a reply to the client's input, and
// counts it in unreadReplyBytes if the output is congested.
func (c *Connection) endReplyWrite(start int, out []byte) {
	c.sock.EndWrite(out)
	if c.sock.Congested() {
		c.unreadReplyBytes += len(out) - start
	}
}

// closeWithError reports err and sends it in connection.close. cause is the failed method,
// or 0.
func (c *Connection) closeWithError(err error, cause amqpcodec.MethodID) {
	c.reportError("connection closed", err)
	c.sendClose(toProtocolError(err), cause)
}

// sendClose sends connection.close and allows closeTimeout for connection.close-ok.
func (c *Connection) sendClose(e *amqpcodec.Error, cause amqpcodec.MethodID) {
	c.flushReplies()
	c.releaseResources(stateAwaitingCloseOk)
	c.sendMethod(0, &amqpcodec.ConnectionClose{ReplyCode: e.Code, ReplyText: e.Error(), Cause: cause})
	c.deadline = 0
	c.scheduleNoLaterThan(c.now.Add(closeTimeout))
}

func (c *Connection) closeSocket() {
	c.releaseResources(stateClosed)
	c.sock.Close()
}

// releaseResources cancels the login, releases all channels, unregisters the connection
// and enters the state next.
func (c *Connection) releaseResources(next connectionState) {
	c.endHandshake()
	if c.loginAttempt != nil {
		c.loginAttempt.Cancel()
		c.loginAttempt = nil
	}
	if c.state == stateOpen {
		c.pendingRechecks.Add(1) // do not redeliver requeued messages to the other channels
		for _, ch := range c.channels {
			ch.releaseResources()
			c.removeChannel(ch)
		}
		c.client.Close()
		c.server.monitor.AMQP.Closed.Add(1)
		c.server.gate.CancelBackpressureWait(c.sock)
		c.deferredFrames, c.channelsToFlush = nil, nil
	}
	c.state = next
}
