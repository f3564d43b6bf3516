package convert

import (
	"bytes"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// The AMQP headers that carry MQTT fields with no AMQP property.
const (
	HeaderClientID      = "x-mqtt-client-id"
	HeaderUsername      = "x-mqtt-username"
	HeaderRetain        = "x-mqtt-retain"
	HeaderTopic         = "x-mqtt-topic"
	HeaderQoS           = "x-mqtt-qos"
	HeaderCorrelationID = "x-correlation-id"
	HeaderReplyToTopic  = "x-reply-to-topic"

	// reservedPrefix starts the headers that only the broker writes, so that a
	// consumer can trust them.
	reservedPrefix = "x-mqtt-"
)

// maxHeadersBytes keeps a content header within the default frame_max of 128 KiB. A
// larger frame would close the connection of every consumer that receives it.
const maxHeadersBytes = 127 << 10

var topicExchange = []byte("amq.topic")

// ToAMQP converts the MQTT message src to AMQP format in dst. dst shares src's
// payload, and its other fields are built in scratch. It returns scratch, possibly
// reallocated, for reuse.
func ToAMQP(dst, src *message.Message, scratch []byte) []byte {
	b := amqpBuilder{buf: message.AppendRoutingKey(scratch[:0], src.Topic)}
	key := truncateKey(b.buf)

	p := &b.properties
	p.Flags = amqpcodec.HasDeliveryMode | amqpcodec.HasHeaders
	p.DeliveryMode = amqpcodec.Transient
	if src.Persistent() {
		p.DeliveryMode = amqpcodec.Persistent
	}
	if src.Timestamp > 0 {
		p.Flags |= amqpcodec.HasTimestamp
		p.Timestamp = uint64(src.Timestamp)
	}
	if src.ID != (message.ID{}) {
		p.Flags |= amqpcodec.HasMessageID
		p.MessageID = b.adoptAppended(src.ID.AppendHex(b.buf))
	}
	if src.Expires != 0 {
		p.Flags |= amqpcodec.HasExpiration
		p.Expiration = b.adoptAppended(strconv.AppendInt(b.buf, min(int64(src.Expires-src.Arrived), message.MaxTTL), 10))
	}
	b.appendHeaders(src)

	*dst = *src
	dst.Format = message.AMQP
	dst.QoS, dst.Retain = min(src.QoS, 1), false
	dst.Exchange, dst.Topic = topicExchange, key
	dst.ClientID, dst.Username = nil, nil
	dst.Properties = b.adoptAppended(p.Append(b.buf))
	return b.buf
}

// amqpBuilder appends the fields of a converted message to one buffer. Slices of
// earlier fields stay valid when buf is reallocated, because the old array is not
// modified.
type amqpBuilder struct {
	buf           []byte
	headersOffset int // index in buf of the headers table
	properties    amqpcodec.Properties
}

// adoptAppended replaces b.buf with buf, the result of appending to it, and returns
// the appended bytes.
func (b *amqpBuilder) adoptAppended(buf []byte) []byte {
	appended := buf[len(b.buf):]
	b.buf = buf
	return appended
}

// appendStringHeader adds a header, unless the table would then reach maxHeadersBytes.
func appendStringHeader[K fieldtable.Text](b *amqpBuilder, name K, value []byte) {
	if len(b.buf)-b.headersOffset+len(name)+len(value) < maxHeadersBytes {
		b.buf = fieldtable.AppendField(b.buf, name, fieldtable.StringValue(value))
	}
}

// appendHeaders builds the headers table, and sets the AMQP properties that src's MQTT
// properties map to.
func (b *amqpBuilder) appendHeaders(src *message.Message) {
	var correlationData, replyTo []byte
	hasUserProperties := false
	for property := range mqttcodec.Properties(src.Properties).All() {
		switch p, value := &b.properties, property.Value; property.ID {
		case mqttcodec.ContentType:
			if len(value) <= fieldtable.MaxShortString && isASCII(value) {
				p.Flags |= amqpcodec.HasContentType
				p.ContentType = value
			}
		case mqttcodec.CorrelationData:
			if len(value) <= fieldtable.MaxShortString && utf8.Valid(value) && bytes.IndexByte(value, 0) < 0 {
				p.Flags |= amqpcodec.HasCorrelationID
				p.CorrelationID = value
			} else {
				correlationData = value
			}
		case mqttcodec.ResponseTopic:
			replyTo = b.adoptAppended(message.AppendRoutingKey(b.buf, value))
		case mqttcodec.UserProperty:
			hasUserProperties = true
		}
	}

	b.headersOffset = len(b.buf)
	clientID, username := getPublisher(src)
	if len(clientID) > 0 {
		appendStringHeader(b, HeaderClientID, clientID)
	}
	if len(username) > 0 {
		appendStringHeader(b, HeaderUsername, username)
	}
	if src.Retain {
		b.buf = fieldtable.AppendField(b.buf, HeaderRetain, fieldtable.BoolValue(true))
	}
	if !isRecoverableFromKey(src.Topic) {
		appendStringHeader(b, HeaderTopic, src.Topic)
	}
	if correlationData != nil {
		appendStringHeader(b, HeaderCorrelationID, correlationData)
	}
	if replyTo != nil {
		appendStringHeader(b, HeaderReplyToTopic, replyTo)
	}
	if hasUserProperties {
		b.appendUserHeaders(src.Properties, func(name []byte) bool {
			return correlationData != nil && string(name) == HeaderCorrelationID || replyTo != nil && string(name) == HeaderReplyToTopic
		})
	}
	b.properties.Headers = b.buf[b.headersOffset:]
}

// appendUserHeaders adds the user properties sorted by name. Of several with the same
// name it keeps the first, as RabbitMQ does. isDuplicate reports the names that the
// table already has.
func (b *amqpBuilder) appendUserHeaders(properties mqttcodec.Properties, isDuplicate func(name []byte) bool) {
	type pair struct{ name, value []byte }
	pairs := make([]pair, 0, 16)
	for p := range properties.All() {
		if p.ID == mqttcodec.UserProperty && len(p.Name) <= fieldtable.MaxShortString && !hasReservedPrefix(p.Name) && !message.IsCopyHeader(p.Name) && !isDuplicate(p.Name) {
			pairs = append(pairs, pair{p.Name, p.Value})
		}
	}
	slices.SortStableFunc(pairs, func(x, y pair) int { return bytes.Compare(x.name, y.name) })
	for _, p := range slices.CompactFunc(pairs, func(x, y pair) bool { return bytes.Equal(x.name, y.name) }) {
		appendStringHeader(b, p.name, p.value)
	}
}

// hasReservedPrefix ignores case, because some consumers' frameworks do.
func hasReservedPrefix(name []byte) bool {
	return len(name) >= len(reservedPrefix) && bytes.EqualFold(name[:len(reservedPrefix)], []byte(reservedPrefix))
}

func isASCII(s []byte) bool {
	return !slices.ContainsFunc(s, func(c byte) bool { return c >= utf8.RuneSelf })
}
