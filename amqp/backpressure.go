package amqp

import (
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
)

// backpressureState is a connection's state while the store rejects publishes.
type backpressureState struct {
	// deferredFrames holds the frames deferred until an alarm clears: each publish, and every
	// later frame of its channel except settlements.
	deferredFrames   []byte
	deferredChannels map[uint16]bool
	isBlocked        atomic.Bool
}

// applyBackpressure returns true if it appended f to deferredFrames, or errRetryAfterWake
// if f must stay in the input. Either happens only under backpressure or behind earlier
// deferred frames.
func (c *Connection) applyBackpressure(f amqpcodec.Frame, frameBytes []byte, isReplay bool) (deferred bool, err error) {
	pressure := c.server.gate.Backpressure()
	if pressure == frontend.BackpressureNone && len(c.deferredFrames) == 0 {
		return false, nil
	}
	if pressure != frontend.BackpressureNone && isMethod(f, amqpcodec.IDBasicPublish) {
		c.server.gate.AwaitBackpressureChange(pressure, c.sock)
		if pressure == frontend.BackpressureAlarm {
			c.markBlocked()
		}
	} else if isReplay || !c.deferredChannels[f.Channel] || c.canBypassDeferredFrames(f) {
		return false, nil
	}
	if isReplay || pressure != frontend.BackpressureAlarm || len(c.deferredFrames)+len(frameBytes) > c.limits.MaxHeldBytes || len(c.deferredFrames) == 0 && !c.hasConsumersOrUnacked() {
		return false, errRetryAfterWake
	}
	if c.deferredChannels == nil {
		c.deferredChannels = map[uint16]bool{}
	}
	c.deferredFrames, c.deferredChannels[f.Channel] = append(c.deferredFrames, frameBytes...), true
	return true, nil
}

// canBypassDeferredFrames reports whether f is a settlement outside a transaction and a
// partial publish.
func (c *Connection) canBypassDeferredFrames(f amqpcodec.Frame) bool {
	ch := c.findChannel(f.Channel)
	return isSettlement(f) && ch != nil && ch.transaction == nil && ch.partialPublish == nil
}

func (c *Connection) hasConsumersOrUnacked() bool {
	for _, ch := range c.channels {
		if stats := ch.describe(); stats.Consumers > 0 || stats.Unacknowledged > 0 {
			return true
		}
	}
	return false
}

// markBlocked sets isBlocked, and sends connection.blocked once if the client supports it.
func (c *Connection) markBlocked() {
	if c.isBlocked.Swap(true) || !c.hasCapability("connection.blocked") {
		return
	}
	reason := "low on disk"
	if !c.server.gate.IsLowOnDisk() {
		reason = "low on memory"
	}
	c.sendMethod(0, &amqpcodec.ConnectionBlocked{Reason: reason})
}

// resumeAfterBackpressure unblocks the connection if the alarm has cleared, and replays
// deferredFrames until backpressure applies again.
func (c *Connection) resumeAfterBackpressure() {
	if c.state != stateOpen {
		return
	}
	if c.isBlocked.Load() {
		if c.server.gate.Backpressure() == frontend.BackpressureAlarm {
			c.server.gate.AwaitBackpressureChange(frontend.BackpressureAlarm, c.sock)
			return
		}
		c.isBlocked.Store(false)
		if c.hasCapability("connection.blocked") {
			c.sendMethod(0, &amqpcodec.ConnectionUnblocked{})
		}
	}
	if deferred := c.deferredFrames; len(deferred) > 0 {
		consumed, _ := c.processInput(deferred, true)
		c.deferredFrames = deferred[consumed:]
		if len(c.deferredFrames) == 0 || c.state != stateOpen {
			c.deferredFrames, c.deferredChannels = nil, nil
		}
	}
}

// guaranteedPendingBytes is the amount per connection that is exempt from
// MaxTotalPendingBytes, except during a memory alarm.
const guaranteedPendingBytes = 1 << 20

// reservePendingBytes charges n bytes of a transaction or a partially received message, or
// returns an error if that exceeds a limit.
func (c *Connection) reservePendingBytes(n int) error {
	limit := c.limits.MaxPendingBytes
	switch total := c.server.pendingBytes.Load() + int64(n); {
	case c.pendingBytes+n > limit:
		return newLimitError(amqpcodec.PreconditionFailed, "open transactions and partially received messages need %d bytes and exceed %d bytes, the limit per connection", c.pendingBytes+n, limit)
	case total > c.limits.MaxTotalPendingBytes && (c.pendingBytes+n > guaranteedPendingBytes || c.server.gate.IsLowOnMemory()):
		return newLimitError(amqpcodec.PreconditionFailed, "open transactions and partially received messages need %d bytes, above the broker-wide limit of %d", total, c.limits.MaxTotalPendingBytes)
	}
	c.addPendingBytes(n)
	return nil
}

func (c *Connection) addPendingBytes(n int) {
	c.pendingBytes += n
	c.server.pendingBytes.Add(int64(n))
}
