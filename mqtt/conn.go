package mqtt

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/session"
)

type connState uint8

const (
	awaitingConnect connState = iota
	admitting                 // the CONNECT is read, and not answered yet
	connected
	ended
)

// pauseReason is a bit set of the reasons why reading is paused.
type pauseReason uint8

const (
	pauseAdmission    pauseReason = 1 << iota
	pauseBackpressure             // no more publishes can be deferred
	pauseReplySync                // maxPendingReplyBytes of replies wait for an fsync
	pauseRateLimit
	pauseUnreadReplies // the client does not read its replies
	pauseClosing
)

// conn is one client's connection. Only its event loop accesses it, except as
// described at link.
//
// There may be a million connections, so the fields fit the allocator's 96-byte size
// class.
type conn struct {
	transport       *transport.Conn
	listener        *listener
	bridge          *bridge.Bridge
	session         *session.Session
	replies         *replyQueue       // nil unless replies wait for an fsync
	optional        *optionalState    // nil unless one of its fields is in use
	outboundAliases map[string]uint16 // guarded by the session's lock
	handshake       *handshake        // nil once connected
	connectedAt     clock.Time

	eviction          atomic.Uint32 // a session.Eviction
	maxPacketSize     uint32        // the client's
	keepAlive         uint16
	maxAliases        uint16 // the client's
	unreleasedCount   uint16 // inbound QoS 2 publishes that await their PUBREL
	unreadReplyBytes  uint16 // bytes of replies since the output became congested
	version           mqttcodec.Version
	state             connState
	pauseReasons      pauseReason
	hasUsername       bool // the client presented credentials
	omitReasonStrings bool // [MQTT-3.1.2-29]
}

// optionalState holds the fields that few connections need, and is allocated on first
// use.
type optionalState struct {
	inboundAliases [][]byte // indexed by alias minus one
	deferred       *deferredPublishes
	loginExpiresAt clock.Time
	// rateLimitTime is the time at which the publishes so far would have been read
	// at exactly the permitted rate, as an offset from the connection's start.
	rateLimitTime time.Duration
	resumeAt      clock.Time // while paused for the rate
}

func (c *conn) ensureOptionalState() *optionalState {
	if c.optional == nil {
		c.optional = new(optionalState)
	}
	return c.optional
}

// Receive implements transport.Handler.
func (c *conn) Receive(in []byte, now clock.Time) (consumed int) {
	b := c.beginBatch(now)
	if c.state == awaitingConnect && transport.BeginsTLS(in) {
		c.closeWithError(b, newProtocolError(mqttcodec.ProtocolError, "%v", transport.ErrUnexpectedTLS))
	}
	for c.pauseReasons == 0 && c.state != ended {
		h, ok, err := mqttcodec.ReadHeader(in[consumed:])
		if ok {
			err = c.checkHeader(b, h)
		}
		if err == nil {
			if !ok {
				break
			}
			if h.Size() > len(in)-consumed {
				c.transport.ExpectPacketSize(h.Size())
				break
			}
			err = c.handlePacket(b, h, h.Body(in[consumed:]))
			consumed += h.Size()
		}
		if err != nil {
			c.closeWithError(b, err)
		}
	}
	c.finishBatch(b)
	c.resetKeepAliveTimer(now)
	return consumed
}

// checkHeader refuses a packet before its body takes any memory.
func (c *conn) checkHeader(b *batch, h mqttcodec.Header) error {
	limit := b.options.maxPacketSize()
	switch {
	case c.state == awaitingConnect && h.Type != mqttcodec.CONNECT:
		return newProtocolError(mqttcodec.ProtocolError, "the first packet is %v, not CONNECT [MQTT-3.1.0-1]", h.Type)
	case c.state == awaitingConnect:
		limit = b.options.MaxConnectSize
	case h.Type != mqttcodec.PUBLISH:
		limit = min(limit, maxControlPacketBytes)
	}
	if h.Size() > limit {
		return newProtocolError(mqttcodec.PacketTooLarge, "a %v of %d bytes is larger than the limit of %d", h.Type, h.Size(), limit)
	}
	return nil
}

func (c *conn) handlePacket(b *batch, h mqttcodec.Header, body []byte) error {
	if h.Type != mqttcodec.PUBACK && len(b.pubackIDs) > 0 {
		c.applyPubacks(b)
	}
	switch h.Type {
	case mqttcodec.PUBLISH:
		return c.onPublish(b, h, body)
	case mqttcodec.PUBACK, mqttcodec.PUBREC, mqttcodec.PUBREL, mqttcodec.PUBCOMP:
		return c.onAck(b, h, body)
	case mqttcodec.PINGREQ:
		return c.onPing(b, h, body)
	case mqttcodec.SUBSCRIBE:
		return c.onSubscribe(b, h, body)
	case mqttcodec.UNSUBSCRIBE:
		return c.onUnsubscribe(b, h, body)
	case mqttcodec.DISCONNECT:
		return c.onDisconnect(b, h, body)
	case mqttcodec.CONNECT:
		if c.state != awaitingConnect {
			return newProtocolError(mqttcodec.ProtocolError, "a second CONNECT [MQTT-3.1.0-2]")
		}
		return c.onConnect(b, h, body)
	case mqttcodec.AUTH:
		if err := new(mqttcodec.Auth).Decode(c.version, h, body); err != nil {
			return err
		}
		return newProtocolError(mqttcodec.ProtocolError, "AUTH without an authentication method [MQTT-4.12.0-7]")
	}
	return newProtocolError(mqttcodec.ProtocolError, "a client sent %v", h.Type)
}

// onPing answers ahead of any replies that wait for a sync [MQTT-3.12.4-1].
func (c *conn) onPing(b *batch, h mqttcodec.Header, body []byte) error {
	var ping mqttcodec.Ping
	if err := ping.Decode(c.version, h, body); err != nil {
		return err
	}
	ping.Type = mqttcodec.PINGRESP
	b.out = ping.Append(b.out, c.version)
	return nil
}

// Wake implements transport.Handler.
func (c *conn) Wake(now clock.Time) {
	b := c.beginBatch(now)
	defer c.finishBatch(b)
	var err error
	switch reason := session.Eviction(c.eviction.Load()); {
	case c.state == ended:
		c.sendSyncedReplies(b)
		if c.replies == nil {
			c.transport.Close()
		}
	case reason != 0:
		c.handleEviction(b, reason)
	case c.state == admitting:
		err = c.advanceHandshake(b)
	case c.state == connected:
		c.sendSyncedReplies(b)
		if !c.transport.Congested() {
			c.unreadReplyBytes = 0
			c.resumeReading(pauseUnreadReplies, now)
		}
		c.session.Resume()
		err = c.retryDeferredPublishes(b)
	}
	if err != nil {
		c.closeWithError(b, err)
	}
}

// Timeout implements transport.Handler.
func (c *conn) Timeout(now clock.Time) {
	b := c.beginBatch(now)
	defer c.finishBatch(b)
	switch x := c.optional; {
	case c.state == ended:
		c.transport.Close()
	case c.state == awaitingConnect:
		c.closeWithError(b, newProtocolError(mqttcodec.QuotaExceeded, "no CONNECT within %v", b.options.ConnectTimeout))
	case c.state == admitting:
		c.closeWithError(b, newProtocolError(mqttcodec.ServerBusy, "the connection could not be admitted within %v", admissionTimeout))
	case x != nil && x.loginExpiresAt != 0 && now >= x.loginExpiresAt:
		c.closeConnection(b, mqttcodec.MaximumConnectTime, "its token expired", session.PublishWill)
	case c.pauseReasons&^pauseUnreadReplies != 0: // the broker paused reading, so the keep-alive does not apply
		if x != nil && now >= x.resumeAt {
			x.resumeAt = 0
			c.resumeReading(pauseRateLimit, now)
		}
		c.resetKeepAliveTimer(now)
	default: // [MQTT-3.1.2-22]
		c.closeConnection(b, mqttcodec.KeepAliveTimeout, "keep-alive timeout", session.PublishWill)
	}
}

// resetKeepAliveTimer restarts the keep-alive period.
func (c *conn) resetKeepAliveTimer(now clock.Time) {
	if c.state != connected {
		return
	}
	var at clock.Time
	if c.keepAlive > 0 {
		at = now + clock.Time(c.keepAlive)*1500
	}
	if x := c.optional; x != nil {
		at = clock.Earlier(clock.Earlier(at, x.loginExpiresAt), x.resumeAt)
	}
	c.transport.SetDeadline(at)
}

func (c *conn) pauseReading(reason pauseReason) {
	c.pauseReasons |= reason
	c.transport.PauseReading()
}

func (c *conn) resumeReading(reason pauseReason, now clock.Time) {
	if c.pauseReasons&reason == 0 {
		return
	}
	c.pauseReasons &^= reason
	if c.pauseReasons == 0 {
		c.transport.ResumeReading()
		c.resetKeepAliveTimer(now)
	}
}

func newProtocolError(code mqttcodec.ReasonCode, format string, args ...any) error {
	return &mqttcodec.Error{Code: code, Text: fmt.Sprintf(format, args...)}
}
