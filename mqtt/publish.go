package mqtt

import (
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/session"
)

func (c *conn) onPublish(b *batch, h mqttcodec.Header, body []byte) error {
	p := &b.publish
	if err := p.DecodeStrict(c.version, h, body, &b.properties); err != nil {
		return err
	}
	if err := c.checkPublish(b.options, p); err != nil {
		return err
	}
	if len(b.clientID) == 0 {
		b.clientID, b.username = append(b.clientID, c.session.ClientID()...), b.username[:0]
		if c.hasUsername {
			b.username = append(b.username, c.session.User().Name()...)
		}
	}
	m := &b.message
	m.QoS = p.QoS
	m.Retain = p.Retain
	m.Arrived = b.now
	m.Expires = 0
	m.Topic = p.Topic
	m.Properties = p.Properties
	m.Payload = p.Payload
	m.ClientID = b.clientID
	m.Username = b.username
	if p.HasMessageExpiry {
		m.SetTTL(time.Duration(p.MessageExpiry) * time.Second)
	}
	b.receivedCount++
	b.receivedBytes += uint64(len(p.Payload))
	if b.options.PublishRate > 0 {
		c.applyRateLimit(b)
	}
	// A duplicate is never deferred: its PUBREL would overtake it, and it would then count
	// as a new message.
	if c.acknowledgeDuplicate(b, m, p.PacketID) {
		return nil
	}
	if m.QoS > 0 && c.version == mqttcodec.V5 && c.countUnacknowledged() >= b.options.ReceiveMaximum {
		return newProtocolError(mqttcodec.ReceiveMaximumExceeded, "more than %d messages are unacknowledged [MQTT-3.3.4-7]", b.options.ReceiveMaximum)
	}
	if c.hasDeferredPublishes() || c.listener.gate.Backpressure() != frontend.BackpressureNone {
		return c.publishUnderBackpressure(b, m, p.PacketID)
	}
	return c.publishMessage(b, m, p.PacketID)
}

// acknowledgeDuplicate reports whether m is a QoS 2 message that was already accepted,
// and if so acknowledges it again [MQTT-4.3.3-10].
func (c *conn) acknowledgeDuplicate(b *batch, m *message.Message, packetID uint16) bool {
	if m.QoS != 2 || !c.session.HasReceipt(packetID) {
		return false
	}
	c.sendAck(b, &mqttcodec.Ack{Type: mqttcodec.PUBREC, PacketID: packetID}, c.listener.gate.LatestPosition())
	return true
}

// countUnacknowledged counts the client's publishes that still take up its send quota.
func (c *conn) countUnacknowledged() int {
	n := int(c.unreleasedCount)
	if c.replies != nil {
		n += c.replies.pubackCount
	}
	if c.hasDeferredPublishes() {
		n += c.optional.deferred.unacknowledgedCount
	}
	return n
}

// checkPublish applies the limits and the character rules to p, and resolves its topic
// alias.
func (c *conn) checkPublish(o *Options, p *mqttcodec.Publish) error {
	if problem := o.describeTopicLimitViolation(p.Topic); problem != "" {
		return newProtocolError(mqttcodec.TopicNameInvalid, "%s", problem)
	}
	switch alias := int(p.TopicAlias); {
	case len(p.Payload) > o.MaxMessageSize:
		return newProtocolError(mqttcodec.PacketTooLarge, "a message of %d bytes is larger than the limit of %d", len(p.Payload), o.MaxMessageSize)
	case len(p.SubscriptionIDs) > 0:
		return newProtocolError(mqttcodec.ProtocolError, "a client's PUBLISH has a subscription identifier [MQTT-3.3.4-6]")
	case alias == 0:
	case alias > o.MaxTopicAliases:
		return newProtocolError(mqttcodec.TopicAliasInvalid, "topic alias %d is above the maximum of %d [MQTT-3.3.2-9]", alias, o.MaxTopicAliases)
	case len(p.Topic) > maxAliasedTopicBytes && c.listener.gate.IsLowOnMemory():
		return newProtocolError(mqttcodec.QuotaExceeded, "the memory alarm is raised, so a topic of %d bytes exceeds the alias limit of %d", len(p.Topic), maxAliasedTopicBytes)
	case len(p.Topic) > 0:
		x := c.ensureOptionalState()
		x.inboundAliases = append(x.inboundAliases, make([][]byte, max(alias-len(x.inboundAliases), 0))...)
		x.inboundAliases[alias-1] = append(x.inboundAliases[alias-1][:0], p.Topic...)
	case c.optional == nil || alias > len(c.optional.inboundAliases) || c.optional.inboundAliases[alias-1] == nil:
		return newProtocolError(mqttcodec.ProtocolError, "topic alias %d was never set", alias)
	default:
		p.Topic = c.optional.inboundAliases[alias-1]
	}
	return nil
}

// applyRateLimit pauses reading once a client is one second ahead of
// Options.PublishRate.
func (c *conn) applyRateLimit(b *batch) {
	x, elapsed := c.ensureOptionalState(), b.now.Sub(c.connectedAt)
	x.rateLimitTime = max(x.rateLimitTime, elapsed) + time.Second/time.Duration(b.options.PublishRate)
	if ahead := x.rateLimitTime - elapsed - time.Second; ahead > 0 {
		x.resumeAt = b.now.Add(ahead)
		c.pauseReading(pauseRateLimit)
	}
}

// publishMessage routes m and acknowledges it [MQTT-3.3.4-1].
func (c *conn) publishMessage(b *batch, m *message.Message, packetID uint16) error {
	ack := mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: packetID}
	var receipt func(*broker.Tx)
	if m.QoS == 2 {
		ack.Type = mqttcodec.PUBREC
		receipt = func(tx *broker.Tx) {
			c.unreleasedCount++
			c.session.AddReceipt(tx, packetID)
		}
	}
	// A client resends a rejected QoS 1 or 2 message, so no destination may keep it.
	options := broker.PublishOptions{AllOrNothing: m.QoS > 0, SkipForbidden: m.QoS == 0 || c.version != mqttcodec.V5}
	result, err := c.bridge.VHost.Client(c.session.User()).PublishWith(&b.publishes, m, options, receipt)
	if result.HasSkippedDestination {
		c.reportRefusal(monitor.RefusedPermission, fmt.Sprintf(
			"%q is withheld from a binding or an uplink: split at its dots, it is outside the user's rules", monitor.TruncateText(string(m.Topic))))
	}
	switch {
	case err != nil:
		return c.refusePublish(b, m, ack, mqttcodec.NotAuthorized, monitor.RefusedPermission, err.Error())
	case m.QoS == 0:
		return nil
	case result.Outcome == broker.Rejected:
		text := fmt.Sprintf("a queue for %q is full", monitor.TruncateText(string(m.Topic)))
		return c.refusePublish(b, m, ack, mqttcodec.QuotaExceeded, monitor.RefusedLimit, text)
	case result.Outcome == broker.Unroutable:
		ack.Code = mqttcodec.NoMatchingSubscribers
	}
	c.sendAck(b, &ack, result.Position)
	return nil
}

// refusePublish answers a publish that reached no destination. MQTT 3 has no
// negative acknowledgement, so the broker either acknowledges or closes the
// connection (3.1.1 [MQTT-3.3.5-2]). It closes for a full queue, where a resend
// can succeed. It acknowledges a forbidden publish, which the client would
// otherwise resend on every connection, ahead of its permitted ones.
func (c *conn) refusePublish(b *batch, m *message.Message, ack mqttcodec.Ack, code mqttcodec.ReasonCode, kind monitor.RefusalKind, text string) error {
	hasReasonCode := m.QoS > 0 && c.version == mqttcodec.V5
	if !hasReasonCode {
		if code == mqttcodec.NotAuthorized {
			c.listener.Monitor.Drop(monitor.DropForbidden, c.session.ClientID(), 1)
		} else if m.QoS > 0 {
			return newProtocolError(code, "%s", text)
		}
	}
	c.reportRefusal(kind, text)
	if m.QoS == 0 {
		return nil
	}
	ack.Code = code
	if c.omitReasonStrings {
		text = ""
	}
	out := c.getReplyBuffer(b, 0)
	*out = c.appendWithReasonString(*out, text, func(dst []byte, properties mqttcodec.Properties) []byte {
		ack.Properties = properties
		return ack.Append(dst, c.version)
	})
	return nil
}

func (c *conn) sendAck(b *batch, ack *mqttcodec.Ack, at broker.Position) {
	out := c.getReplyBuffer(b, at)
	*out = ack.Append(*out, c.version)
	if c.replies != nil && ack.Type == mqttcodec.PUBACK {
		c.replies.pubackCount++
		b.pendingReplies.Value.pubackCount++
	}
}

func (c *conn) onAck(b *batch, h mqttcodec.Header, body []byte) error {
	var ack mqttcodec.Ack
	if err := ack.Decode(c.version, h, body); err != nil {
		return err
	}
	response := mqttcodec.Ack{PacketID: ack.PacketID}
	switch h.Type {
	case mqttcodec.PUBACK:
		b.pubackIDs = append(b.pubackIDs, ack.PacketID)
	case mqttcodec.PUBREC:
		pubrecResponse, at := c.session.HandlePubrec(ack.PacketID, ack.Code.Failed())
		response.Type = mqttcodec.PUBREL
		if pubrecResponse == session.RespondPubrelNotFound {
			response.Code = mqttcodec.PacketIdentifierNotFound
		}
		if pubrecResponse != session.RespondNothing {
			c.sendAck(b, &response, at)
		}
	case mqttcodec.PUBREL: // [MQTT-4.3.3-11]
		at, existed := c.session.RemoveReceipt(ack.PacketID)
		response.Type = mqttcodec.PUBCOMP
		if existed {
			c.unreleasedCount = max(c.unreleasedCount, 1) - 1
		} else {
			response.Code = mqttcodec.PacketIdentifierNotFound
		}
		c.sendAck(b, &response, at)
	case mqttcodec.PUBCOMP:
		c.session.HandlePubcomp(ack.PacketID)
	}
	return nil
}
