package amqpclient

import (
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// Neither direction carries user_id, which the other broker would check against the
// uplink's own user, or CC and BCC, each key of which has produced its own message.

// maxExpirationMilliseconds is ten years, the most that RabbitMQ and WrenMQ accept. An
// MQTT message expiry interval can be 136 years.
const maxExpirationMilliseconds = 315_360_000_000

func clampExpiration(expiration string) string {
	if milliseconds, _ := strconv.ParseUint(expiration, 10, 64); milliseconds > maxExpirationMilliseconds {
		return strconv.FormatUint(maxExpirationMilliseconds, 10)
	}
	return expiration
}

func deleteRoutingHeaders(headers amqp.Table) {
	delete(headers, "CC")
	delete(headers, "BCC")
}

// convertToPublishing converts an AMQP message for the library, with markerKey as BCC
// unless it is empty. It also returns an upper bound of the header frame's size.
func convertToPublishing(m *message.Message, markerKey string) (publishing amqp.Publishing, headerFrameSize int) {
	const frameOverhead, bccOverhead = 20, 14
	var p amqpcodec.Properties
	_ = p.Decode(m.Properties) // validated when it was published
	publishing = amqp.Publishing{
		Headers: decodeTable(p.Headers), Body: m.Payload, DeliveryMode: p.DeliveryMode, Priority: p.Priority,
		ContentType: string(p.ContentType), ContentEncoding: string(p.ContentEncoding),
		CorrelationId: string(p.CorrelationID), ReplyTo: string(p.ReplyTo), Expiration: clampExpiration(string(p.Expiration)),
		MessageId: string(p.MessageID), Type: string(p.Type), AppId: string(p.AppID),
	}
	if p.Has(amqpcodec.HasTimestamp) {
		publishing.Timestamp = time.Unix(int64(p.Timestamp), 0)
	}
	deleteRoutingHeaders(publishing.Headers)
	headerFrameSize = len(m.Properties) + frameOverhead
	if markerKey != "" {
		publishing.Headers["BCC"] = []any{markerKey}
		headerFrameSize += len(markerKey) + bccOverhead
	}
	return publishing, headerFrameSize
}

func decodeTable(t fieldtable.Table) amqp.Table {
	decoded := amqp.Table{}
	for name, value := range t.All() {
		if _, repeated := decoded[string(name)]; !repeated {
			decoded[string(name)] = decodeField(value)
		}
	}
	return decoded
}

// decodeField keeps the width of a number, because a Java consumer casts to it.
func decodeField(v fieldtable.Value) any {
	if table, ok := v.Table(); ok {
		return decodeTable(table)
	}
	if array, ok := v.Array(); ok {
		list := []any{}
		for element := range array.All() {
			list = append(list, decodeField(element))
		}
		return list
	}
	if seconds, ok := v.Timestamp(); ok {
		return time.Unix(seconds, 0)
	}
	if d, ok := v.Decimal(); ok {
		return amqp.Decimal{Scale: d.Scale, Value: d.Digits}
	}
	integer, _ := v.Int()
	float, _ := v.Float()
	switch v.Kind() {
	case fieldtable.KindInt8:
		return int8(integer)
	case fieldtable.KindUint8:
		return uint8(integer)
	case fieldtable.KindInt16:
		return int16(integer)
	case fieldtable.KindUint16:
		return uint16(integer)
	case fieldtable.KindInt32:
		return int32(integer)
	case fieldtable.KindUint32:
		return uint32(integer)
	case fieldtable.KindFloat32:
		return float32(float)
	case fieldtable.KindFloat64:
		return float
	}
	return v.Any()
}

// convertDelivery converts the library's delivery to an AMQP message.
func convertDelivery(d *amqp.Delivery, arrived clock.Time) message.Message {
	deleteRoutingHeaders(d.Headers)
	delete(d.Headers, "x-delivery-count") // of the uplink's queue
	p := amqpcodec.Properties{Flags: amqpcodec.HasHeaders, Headers: encodeTable(d.Headers), Priority: d.Priority}
	if d.Priority != 0 {
		p.Flags |= amqpcodec.HasPriority
	}
	if !d.Timestamp.IsZero() {
		p.Flags |= amqpcodec.HasTimestamp
		p.Timestamp = uint64(d.Timestamp.Unix())
	}
	setProperty := func(property *[]byte, flag amqpcodec.PropertyFlags, value string) {
		if value != "" {
			p.Flags |= flag
			*property = []byte(value)
		}
	}
	setProperty(&p.ReplyTo, amqpcodec.HasReplyTo, d.ReplyTo)
	setProperty(&p.ContentType, amqpcodec.HasContentType, d.ContentType)
	setProperty(&p.ContentEncoding, amqpcodec.HasContentEncoding, d.ContentEncoding)
	setProperty(&p.CorrelationID, amqpcodec.HasCorrelationID, d.CorrelationId)
	setProperty(&p.Expiration, amqpcodec.HasExpiration, clampExpiration(d.Expiration))
	setProperty(&p.MessageID, amqpcodec.HasMessageID, d.MessageId)
	setProperty(&p.Type, amqpcodec.HasType, d.Type)
	setProperty(&p.AppID, amqpcodec.HasAppID, d.AppId)
	return message.Message{Format: message.AMQP, Arrived: arrived, Topic: []byte(d.RoutingKey), Properties: p.Append(nil), Payload: d.Body}
}

func encodeTable(t amqp.Table) (encoded fieldtable.Table) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		encoded = encoded.Append(name, encodeField(t[name]))
	}
	return encoded
}

func encodeField(field any) fieldtable.Value {
	switch v := field.(type) {
	case string:
		return fieldtable.StringValue(v)
	case []byte:
		return fieldtable.BytesValue(v)
	case bool:
		return fieldtable.BoolValue(v)
	case int8:
		return fieldtable.IntValueWithKind(fieldtable.KindInt8, int64(v))
	case uint8:
		return fieldtable.IntValueWithKind(fieldtable.KindUint8, int64(v))
	case int16:
		return fieldtable.IntValueWithKind(fieldtable.KindInt16, int64(v))
	case uint16:
		return fieldtable.IntValueWithKind(fieldtable.KindUint16, int64(v))
	case int32:
		return fieldtable.IntValueWithKind(fieldtable.KindInt32, int64(v))
	case uint32:
		return fieldtable.IntValueWithKind(fieldtable.KindUint32, int64(v))
	case int64:
		return fieldtable.IntValue(v)
	case float32:
		return fieldtable.Float32Value(v)
	case float64:
		return fieldtable.FloatValue(v)
	case time.Time:
		return fieldtable.TimestampValue(v.Unix())
	case amqp.Decimal:
		return fieldtable.DecimalValue(fieldtable.Decimal{Scale: v.Scale, Digits: v.Value})
	case amqp.Table:
		return fieldtable.TableValue(encodeTable(v))
	case []any:
		var array fieldtable.Array
		for _, element := range v {
			array = array.Append(encodeField(element))
		}
		return fieldtable.ArrayValue(array)
	}
	return fieldtable.VoidValue()
}
