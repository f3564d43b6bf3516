package convert

import (
	"strconv"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// MQTTOptions holds the MQTT topic, QoS and retain flag that an AMQP publisher requests.
type MQTTOptions struct {
	// Topic is the x-mqtt-topic header, if that converts to the routing key. Otherwise
	// it is nil, and the matching topic filter decides which dots in the key are level
	// separators.
	Topic  []byte
	QoS    uint8
	Retain bool
}

// ReadMQTTOptions returns the MQTT options of the AMQP message m, which has the routing key
// key.
func ReadMQTTOptions(m *message.Message, key []byte) MQTTOptions {
	options, flags := MQTTOptions{QoS: m.QoS}, amqpcodec.FlagsOf(m.Properties)
	if flags&amqpcodec.HasDeliveryMode == 0 {
		// Most libraries send no delivery mode by default. Only a publisher that
		// sets the transient mode gets at-most-once delivery.
		options.QoS = 1
	}
	if flags&amqpcodec.HasHeaders == 0 {
		return options
	}
	for name, v := range DecodeProperties(m).Headers.All() {
		switch string(name) {
		case HeaderTopic:
			if topic, ok := v.Text(); ok && keyMatchesTopic(key, topic) {
				options.Topic = topic
			}
		case HeaderRetain:
			n, _ := parseLenientInt(v)
			options.Retain = n != 0
		case HeaderQoS:
			if n, ok := parseLenientInt(v); ok && n >= 0 && n <= 2 {
				options.QoS = uint8(n)
			}
		}
	}
	return options
}

// parseLenientInt reads an integer or a boolean, which counts as 0 or 1. It also
// accepts a digit or a boolean as a string, because consoles and scripts can often
// send only strings.
func parseLenientInt(v fieldtable.Value) (int64, bool) {
	if n, ok := v.Int(); ok {
		return n, true
	}
	isTrue, isBool := v.Bool()
	if text, isText := v.Text(); isText {
		if len(text) == 1 && text[0] >= '0' && text[0] <= '9' {
			return int64(text[0] - '0'), true
		}
		isTrue = string(text) == "true" || string(text) == "True"
		isBool = isTrue || string(text) == "false"
	}
	if isTrue {
		return 1, true
	}
	return 0, isBool
}

// AppendMQTTProperties appends the MQTT 5 properties of an AMQP message.
func AppendMQTTProperties(dst []byte, m *message.Message) []byte {
	p := DecodeProperties(m)
	properties := mqttcodec.Properties(dst)
	if p.Has(amqpcodec.HasContentType) {
		properties.AddBytes(mqttcodec.ContentType, p.ContentType)
	}
	hasCorrelationData := p.Has(amqpcodec.HasCorrelationID) && properties.AddBytes(mqttcodec.CorrelationData, p.CorrelationID)
	hasResponseTopic := false
	var buf [fieldtable.MaxShortString]byte
	for name, v := range p.Headers.All() {
		text, isText := v.Text()
		if !isText {
			text, isText = v.Bytes() // Python clients, among others, send bytes as a byte array
		}
		switch key := string(name); {
		case key == HeaderTopic, key == HeaderRetain, key == HeaderQoS:
		case key == HeaderCorrelationID && isText && !hasCorrelationData:
			hasCorrelationData = properties.AddBytes(mqttcodec.CorrelationData, text)
		case key == HeaderReplyToTopic && isText:
			hasResponseTopic = hasResponseTopic || properties.AddBytes(mqttcodec.ResponseTopic, message.AppendTopic(buf[:0], text))
		default:
			if text, ok := formatHeaderValue(buf[:0], v); ok {
				properties.AddUser(name, text)
			}
		}
	}
	return properties
}

// formatHeaderValue returns v as the text of a user property, formatted as RabbitMQ
// does. It returns false for arrays, tables, byte arrays and decimals.
func formatHeaderValue(buf []byte, v fieldtable.Value) ([]byte, bool) {
	if text, ok := v.Text(); ok {
		return text, true
	}
	if n, ok := v.Int(); ok {
		return strconv.AppendInt(buf, n, 10), true
	}
	if b, ok := v.Bool(); ok {
		return strconv.AppendBool(buf, b), true
	}
	if seconds, ok := v.Timestamp(); ok {
		return strconv.AppendInt(buf, seconds, 10), true
	}
	if f, ok := v.Float(); ok {
		return strconv.AppendFloat(buf, f, 'e', 20, 64), true
	}
	return nil, v.Kind() == fieldtable.KindVoid
}

// ToMQTT converts the AMQP message src to MQTT format in dst, with the given topic,
// for a subscriber or the retained store. dst shares src's payload, and its properties
// are built in scratch. It returns scratch, possibly reallocated, for reuse.
func ToMQTT(dst, src *message.Message, topic []byte, options MQTTOptions, scratch []byte) []byte {
	scratch = AppendMQTTProperties(scratch[:0], src)
	*dst = *src
	dst.Format, dst.Priority = message.MQTT, 0
	dst.QoS, dst.Retain = options.QoS, options.Retain
	dst.Exchange, dst.Topic = nil, topic
	dst.Properties = scratch
	return scratch
}
