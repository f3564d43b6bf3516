package uplink

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// messageRewriter rewrites messages for the other side of an uplink. It is one
// goroutine's scratch memory: a result is valid until the next call.
type messageRewriter struct {
	uplink    *Uplink
	isInbound bool

	topic, name, marks, headers, properties, converted []byte
}

// appendTranslatedName appends a topic or routing key with the prefix added, or removed
// if the message is inbound. It reports false if an inbound name lacks the prefix.
func (r *messageRewriter) appendTranslatedName(dst, name []byte, origin message.Format) ([]byte, bool) {
	withPrefix := append(dst, r.uplink.settings.Prefix...)
	if origin == message.AMQP {
		withPrefix = message.AppendRoutingKey(dst, withPrefix[len(dst):])
	}
	if !r.isInbound {
		return append(withPrefix, name...), true
	}
	rest, hasPrefix := bytes.CutPrefix(name, withPrefix[len(dst):])
	return append(dst, rest...), hasPrefix && len(rest) > 0
}

// translateResponseTopic returns name as the other side must spell it for a response to
// cross the uplink. A name that would not cross is unchanged.
func (r *messageRewriter) translateResponseTopic(name []byte, origin message.Format) []byte {
	down := r.uplink.settings.Down
	if !r.isInbound && !down.matchTopic(name) && (origin == message.MQTT || !down.matchKey(name)) {
		return name
	}
	translated, ok := r.appendTranslatedName(r.name[:0], name, origin)
	r.name = translated
	if !ok {
		return name
	}
	return translated
}

// translateTopic gives m its topic on the other side, and reports whether it has one.
func (r *messageRewriter) translateTopic(m *message.Message) (ok bool) {
	r.topic, ok = r.appendTranslatedName(r.topic[:0], m.Topic, m.Format)
	m.Topic = r.topic
	return ok
}

// rewriteOutbound converts m to what the upstream is to get, in the form of protocol.
func (r *messageRewriter) rewriteOutbound(m *message.Message, protocol message.Format) error {
	if hopCount := bytes.Count(findMarks(m), []byte{','}) + 1; hopCount >= maxHops {
		return &upstream.Rejection{Reason: fmt.Sprintf("it has crossed %d uplinks, so the uplinks form a loop", maxHops)}
	}
	r.marks = r.uplink.appendMarks(r.marks[:0], m)
	m.Arrived = r.uplink.set.Scheduler.Now() // so that Expires minus Arrived is the remaining TTL
	if m.Expires != 0 {
		m.Expires = max(m.Expires, m.Arrived)
	}
	if m.Format == message.AMQP && protocol == message.MQTT {
		r.convertToMQTT(m)
	}
	r.translateTopic(m)
	if m.Format == message.AMQP {
		r.rewriteAMQPProperties(m)
		return nil
	}
	source := convert.GetSource(m)
	properties := r.rewriteMQTTProperties(m)
	if protocol == message.MQTT {
		source.AppendTo(&properties)
	}
	m.QoS = 1
	r.properties, m.Properties = properties, properties
	if protocol == message.AMQP {
		original := *m
		original.ClientID, original.Username = source.ClientID, source.Username
		original.Relayed = false
		r.converted = convert.ToAMQP(m, &original, r.converted)
	}
	return nil
}

func (r *messageRewriter) convertToMQTT(m *message.Message) {
	original, intent := *m, convert.ReadMQTTOptions(m, m.Topic)
	topic, hasTopic := intent.Topic, intent.Topic != nil
	if !hasTopic {
		topic, hasTopic = r.uplink.settings.Up.appendTopic(nil, m.Topic)
	}
	if !hasTopic { // it matched a filter of earlier settings
		topic = message.AppendTopic(nil, m.Topic)
	}
	r.converted = convert.ToMQTT(m, &original, topic, intent, r.converted)
}

// inboundKind classifies a message from the upstream.
type inboundKind uint8

const (
	inboundRequested   inboundKind = iota
	inboundEcho                    // it has been in this broker before
	inboundUnrequested             // it matches no down filter
)

// rewriteInbound converts m to what the local broker is to publish.
func (r *messageRewriter) rewriteInbound(m *message.Message) inboundKind {
	u := r.uplink
	if !r.translateTopic(m) || !convert.IsValidTopic(m.Topic) {
		return inboundUnrequested
	}
	if slices.ContainsFunc(u.set.uplinks, func(other *Uplink) bool {
		return other.settings.VirtualHost == u.settings.VirtualHost && other.hasCarried(m)
	}) {
		return inboundEcho
	}
	r.marks = u.appendMarks(r.marks[:0], m)
	if m.Format == message.AMQP {
		r.rewriteAMQPProperties(m)
	} else {
		r.properties = r.rewriteMQTTProperties(m)
		m.Properties = r.properties
	}
	if !u.settings.Down.matchMessage(m) {
		return inboundUnrequested
	}
	return inboundRequested
}

// rewriteMQTTProperties returns the properties for the other side. Outbound, it removes
// the source fields that a local client has written to impersonate another.
func (r *messageRewriter) rewriteMQTTProperties(m *message.Message) mqttcodec.Properties {
	rewritten := mqttcodec.Properties(r.properties[:0])
	for p := range mqttcodec.Properties(m.Properties).All() {
		switch p.ID {
		case mqttcodec.UserProperty:
			if string(p.Name) != viaField && (r.isInbound || !convert.IsSourceField(p.Name)) {
				rewritten.AddUser(p.Name, p.Value)
			}
		case mqttcodec.ResponseTopic:
			rewritten.AddBytes(p.ID, r.translateResponseTopic(p.Value, message.MQTT))
		case mqttcodec.PayloadFormatIndicator:
			rewritten.AddUint(p.ID, p.Uint)
		default:
			rewritten.AddBytes(p.ID, p.Value)
		}
	}
	rewritten.AddUser([]byte(viaField), r.marks)
	return rewritten
}

// rewriteAMQPProperties is rewriteMQTTProperties for AMQP. It makes m persistent, or the
// other side's acknowledgement would not mean that m is durable.
func (r *messageRewriter) rewriteAMQPProperties(m *message.Message) {
	p, headers := decodeAMQPProperties(m), fieldtable.Table(r.headers[:0])
	for name, value := range p.Headers.All() {
		switch text, isText := value.Text(); {
		case string(name) == viaField, !r.isInbound && convert.IsSourceField(name):
			continue
		case string(name) == convert.HeaderTopic && isText:
			r.name, _ = r.appendTranslatedName(r.name[:0], text, message.MQTT)
			value = fieldtable.StringValue(r.name)
		case string(name) == convert.HeaderReplyToTopic && isText:
			value = fieldtable.StringValue(r.translateResponseTopic(text, message.AMQP))
		}
		headers = fieldtable.AppendField(headers, name, value)
	}
	r.headers = headers.Append(viaField, fieldtable.StringValue(r.marks))
	p.Flags |= amqpcodec.HasHeaders | amqpcodec.HasDeliveryMode
	p.Headers, p.DeliveryMode = r.headers, amqpcodec.Persistent
	if !r.isInbound && !p.Has(amqpcodec.HasMessageID) {
		p.Flags |= amqpcodec.HasMessageID
		p.MessageID = m.ID.AppendHex(nil)
	}
	if m.Expires != 0 {
		p.Expiration = strconv.AppendInt(nil, int64(m.Expires-m.Arrived), 10)
	}
	r.properties = p.Append(r.properties[:0])
	m.Properties = r.properties
}
