package amqp

import (
	"errors"
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

const (
	// contentTimeout is the maximum interval between the frames of one message.
	contentTimeout = time.Minute
	// checkTimeouts runs ten times per timeout, at an interval within these bounds,
	// so that a delivery does not need to read the clock.
	minTimeoutCheckInterval, maxTimeoutCheckInterval = 10 * time.Millisecond, 15 * time.Second
)

var errHeartbeatTimeout = errors.New("heartbeat timeout: no input for two heartbeat intervals")

type timers struct {
	deadline                     clock.Time // as set on the socket
	lastInputAt, lastHeartbeatAt clock.Time
	credentialsExpireAt          clock.Time
	timeoutCheckAt               clock.Time
}

// scheduleNoLaterThan moves the socket's deadline to deadline if that is earlier. A zero
// deadline is ignored.
func (c *Connection) scheduleNoLaterThan(deadline clock.Time) {
	if deadline != 0 && (c.deadline == 0 || deadline < c.deadline) {
		c.deadline = deadline
		c.sock.SetDeadline(deadline)
	}
}

// scheduleTimers sets the socket's deadline to the earliest of the connection's timers.
func (c *Connection) scheduleTimers() {
	if c.deadline == 0 {
		c.sock.SetDeadline(0)
	}
	if c.heartbeat > 0 {
		c.scheduleNoLaterThan(c.lastHeartbeatAt.Add(c.heartbeat / 2))
	}
	c.scheduleNoLaterThan(c.credentialsExpireAt)
	c.scheduleNoLaterThan(c.timeoutCheckAt)
}

// scheduleTimeoutCheck schedules checkTimeouts after a tenth of timeout, clamped to the
// check interval bounds.
func (c *Connection) scheduleTimeoutCheck(timeout time.Duration) {
	if deadline := c.now.Add(min(max(timeout/10, minTimeoutCheckInterval), maxTimeoutCheckInterval)); c.timeoutCheckAt == 0 || deadline < c.timeoutCheckAt {
		c.timeoutCheckAt = deadline
		c.scheduleNoLaterThan(deadline)
	}
}

func (h *handler) Timeout(now clock.Time) {
	c := (*Connection)(h)
	c.beginBatch(now)
	defer c.endBatch()
	c.deadline = 0
	if c.isReadPaused && (c.isBlocked.Load() || !c.sock.Congested()) { // the server paused reading, so missing input is no timeout
		c.lastInputAt = now
	}
	switch {
	case c.state < stateOpen:
		c.recordRefusal(monitor.RefusedLimit, fmt.Sprintf("handshake timeout of %v exceeded", c.limits.HandshakeTimeout))
		c.closeSocket()
	case c.state > stateOpen:
		c.closeSocket()
	case c.heartbeat > 0 && now.Sub(c.lastInputAt) >= 2*c.heartbeat:
		c.logEvent("connection lost", errHeartbeatTimeout)
		c.closeSocket()
	case c.credentialsExpireAt != 0 && c.credentialsExpireAt <= now:
		c.closeWithError(amqpcodec.Errorf(amqpcodec.ConnectionForced, "the credentials have expired"), 0)
	default:
		c.sendHeartbeatIfDue()
		if c.timeoutCheckAt != 0 && c.timeoutCheckAt <= now {
			c.timeoutCheckAt = 0
			for _, ch := range c.channels {
				ch.checkTimeouts(c.isBlocked.Load())
			}
		}
		c.scheduleTimers()
	}
}

func (c *Connection) sendHeartbeatIfDue() {
	if c.heartbeat > 0 && c.lastHeartbeatAt.Add(c.heartbeat/2) <= c.now {
		c.lastHeartbeatAt = c.now
		if !c.sock.Congested() {
			c.sock.EndWrite(amqpcodec.AppendHeartbeat(c.sock.BeginWrite()))
		}
	}
}

func (c *Connection) getConsumerTimeout(consumer *queue.Consumer) time.Duration {
	return c.resolveConsumerTimeout(consumer.Timeout())
}

// resolveConsumerTimeout converts timeoutMillis to a duration. For queue.Unlimited it
// returns Limits.ConsumerTimeout.
func (c *Connection) resolveConsumerTimeout(timeoutMillis int64) time.Duration {
	if timeoutMillis != queue.Unlimited {
		return time.Duration(timeoutMillis) * time.Millisecond
	}
	return c.limits.ConsumerTimeout
}

// checkTimeouts closes the channel if an acknowledgement or a content frame has timed out.
// If blocked is true, an alarm blocks the connection and the timeouts restart.
func (ch *channel) checkTimeouts(blocked bool) {
	c := ch.conn
	if p := ch.partialPublish; p != nil {
		c.scheduleTimeoutCheck(contentTimeout)
		if blocked {
			p.lastFrameAt = c.now
		} else if c.now.Sub(p.lastFrameAt) >= contentTimeout {
			ch.closeWithError(newLimitError(amqpcodec.PreconditionFailed, "content frame timeout of %v exceeded", contentTimeout), amqpcodec.IDBasicPublish)
			return
		}
	}
	for _, s := range ch.listConsumers() {
		if !s.consumer.NoAck {
			c.scheduleTimeoutCheck(c.getConsumerTimeout(s.consumer))
		}
	}
	if timeout := ch.findExceededAckTimeout(blocked); timeout != 0 {
		ch.closeWithError(newLimitError(amqpcodec.PreconditionFailed, "delivery acknowledgement on channel %d timed out. Timeout value used: %d ms",
			ch.number, timeout.Milliseconds()), 0)
	}
}

// findExceededAckTimeout timestamps new deliveries, or all of them if restart is true. It
// returns the first consumer timeout that a delivery has exceeded, or 0.
func (ch *channel) findExceededAckTimeout(restart bool) time.Duration {
	c := ch.conn
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for d := range ch.unacked.all() {
		timeout := c.getConsumerTimeout(d.receipt.Consumer())
		c.scheduleTimeoutCheck(timeout)
		if d.firstCheckedAt == 0 || restart {
			d.firstCheckedAt = c.now
		} else if c.now.Sub(d.firstCheckedAt) >= timeout {
			return timeout
		}
	}
	return 0
}
