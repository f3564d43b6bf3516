package mqtt

import (
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

// A client's acknowledgements and pings follow its publishes on one socket. So under
// backpressure the connection keeps reading and defers the publishes.
const (
	// transientLimitBytes is how much a connection may defer, and also publish at QoS 0,
	// under transient backpressure. Above it, reading pauses.
	transientLimitBytes = 32 << 10
	// alarmLimitBytes is how much one connection may defer during an alarm, and
	// alarmTotalLimitBytes how much all may. QoS 0 gets half of each, so that it never
	// causes a disconnect.
	alarmLimitBytes      = 1 << 20
	alarmTotalLimitBytes = 32 << 20
)

// deferredPublishes holds a connection's unacknowledged publishes during backpressure.
type deferredPublishes struct {
	publishes         []deferredPublish
	bytes             int
	admittedQoS0Bytes int // published without being deferred
	// unacknowledgedCount counts the publishes above QoS 0.
	unacknowledgedCount int
}

type deferredPublish struct {
	message  *message.Shared
	packetID uint16
}

func (c *conn) hasDeferredPublishes() bool { return c.optional != nil && c.optional.deferred != nil }

func (c *conn) publishUnderBackpressure(b *batch, m *message.Message, packetID uint16) error {
	x := c.ensureOptionalState()
	total := &c.listener.deferredBytes
	pressure := c.listener.gate.Backpressure()
	if x.deferred == nil {
		x.deferred = new(deferredPublishes)
		c.listener.gate.AwaitBackpressureChange(pressure, c.transport)
	}
	h := x.deferred
	switch bytes, all := int64(h.bytes+m.Size()), total.Load()+int64(m.Size()); {
	case pressure != frontend.BackpressureAlarm:
		if m.QoS == 0 && len(h.publishes) == 0 && h.admittedQoS0Bytes < transientLimitBytes {
			h.admittedQoS0Bytes += m.Size()
			return c.publishMessage(b, m, packetID)
		}
		if bytes > transientLimitBytes || all > alarmTotalLimitBytes {
			c.pauseReading(pauseBackpressure)
		}
	case m.QoS == 0 && (bytes > alarmLimitBytes/2 || all > alarmTotalLimitBytes/2):
		c.listener.Monitor.Drop(monitor.DropOverload, c.session.ClientID(), 1)
		return nil
	case bytes > alarmLimitBytes || all > alarmTotalLimitBytes:
		return newProtocolError(mqttcodec.QuotaExceeded,
			"a disk or memory alarm is raised, and the deferred publishes (%d bytes, %d on all connections) exceed the limit (%d, %d)",
			bytes, all, alarmLimitBytes, alarmTotalLimitBytes)
	}
	if m.QoS > 0 {
		h.unacknowledgedCount++
	}
	shared := m.Share()
	h.publishes, h.bytes = append(h.publishes, deferredPublish{shared, packetID}), h.bytes+shared.MemoryBytes()
	total.Add(int64(shared.MemoryBytes()))
	return nil
}

// retryDeferredPublishes publishes the deferred messages if the backpressure has
// ended.
func (c *conn) retryDeferredPublishes(b *batch) error {
	if !c.hasDeferredPublishes() {
		return nil
	}
	pressure := c.listener.gate.Backpressure()
	if pressure != frontend.BackpressureTransient {
		c.resumeReading(pauseBackpressure, b.now)
	}
	if pressure != frontend.BackpressureNone {
		c.listener.gate.AwaitBackpressureChange(pressure, c.transport)
		return nil
	}
	return c.drainDeferredPublishes(b, true)
}

// closeDeferredPublishes drains the deferred publishes of a closing connection. A
// client does not resend QoS 0, so they are published unless an alarm is raised.
func (c *conn) closeDeferredPublishes(b *batch) {
	if c.hasDeferredPublishes() {
		_ = c.drainDeferredPublishes(b, c.listener.gate.Backpressure() != frontend.BackpressureAlarm) // it closes anyway
	}
}

func (c *conn) drainDeferredPublishes(b *batch, publish bool) (err error) {
	x := c.optional
	h := x.deferred
	x.deferred = nil
	if x.inboundAliases == nil && x.loginExpiresAt == 0 && x.rateLimitTime == 0 {
		c.optional = nil
	}
	for _, p := range h.publishes {
		if publish && err == nil {
			p.message.Arrived = b.now // so that the wait counts against its expiry
			if m := &p.message.Message; !c.acknowledgeDuplicate(b, m, p.packetID) {
				err = c.publishMessage(b, m, p.packetID)
			}
		} else if p.message.QoS == 0 {
			c.listener.Monitor.Drop(monitor.DropOverload, c.session.ClientID(), 1)
		}
		p.message.Release()
	}
	c.listener.deferredBytes.Add(-int64(h.bytes))
	c.listener.gate.CancelBackpressureWait(c.transport)
	return err
}
