package convert

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
)

func convertAndDecode(t *testing.T, m *message.Message) (key string, p amqpcodec.Properties) {
	t.Helper()
	var converted message.Message
	ToAMQP(&converted, m, nil)
	must.Equal(t, string(converted.Exchange), "amq.topic")
	must.NoError(t, p.Decode(converted.Properties))
	must.NoError(t, p.Headers.Validate())
	return string(converted.Topic), p
}

func newUserProperties(pairs ...string) (p mqttcodec.Properties) {
	for i := 0; i < len(pairs); i += 2 {
		p.AddUser([]byte(pairs[i]), []byte(pairs[i+1]))
	}
	return p
}

func TestToAMQPConvertsTopicToRoutingKey(t *testing.T) {
	longName := strings.Repeat("温", 100)
	for _, c := range []struct {
		topic, key     string
		hasTopicHeader bool
	}{
		{"a/b/c", "a.b.c", false},
		{"/a//", ".a..", false},
		{"a/*/é", "a.*.é", false},
		{"spBv1.0/g", "spBv1.0.g", true},
		{longName[:255], longName[:255], false},
		{"a/" + longName, "a." + longName[:252], true},
	} {
		key, p := convertAndDecode(t, &message.Message{Topic: []byte(c.topic)})
		must.Equal(t, key, c.key)
		must.Equal(t, utf8.ValidString(key), true)
		headers := map[string]any{}
		if c.hasTopicHeader {
			headers[HeaderTopic] = c.topic
		}
		must.Equal(t, p.Headers.Map(), headers)
	}
}

func TestKeyAndTopicConversionChangesOnlySeparators(t *testing.T) {
	for c := range 256 {
		for index := range 11 {
			name := []byte("/./a/.\xaf\xae/./")
			name[index] = byte(c)
			must.Equal(t, string(message.AppendRoutingKey([]byte("/"), name)), "/"+strings.ReplaceAll(string(name), "/", "."))
			must.Equal(t, string(message.AppendTopic(nil, name)), strings.ReplaceAll(string(name), ".", "/"))
		}
	}
}

func TestToAMQPConvertsProperties(t *testing.T) {
	properties := newUserProperties("b", "1", "a", "2", "b", "3", strings.Repeat("n", 256), "4",
		HeaderClientID, "forged", "X-MQTT-Username", "forged", HeaderReplyToTopic, "overridden")
	properties.AddBytes(mqttcodec.ContentType, []byte("text/plain"))
	properties.AddBytes(mqttcodec.CorrelationData, []byte("7"))
	properties.AddBytes(mqttcodec.ResponseTopic, []byte("dev/7/reply"))
	m := message.Message{
		QoS: 2, Retain: true, Arrived: 500, Timestamp: 1_800_000_000, ID: message.ID{15: 0xAB},
		Topic: []byte("t"), ClientID: []byte("dev7"), Username: []byte("fleet"), Properties: properties,
	}
	m.SetTTL(30 * time.Second)
	_, p := convertAndDecode(t, &m)
	must.Equal(t, p.DeliveryMode, amqpcodec.Persistent)
	must.Equal(t, p.Timestamp, 1_800_000_000)
	must.Equal(t, string(p.MessageID), strings.Repeat("0", 30)+"ab")
	must.Equal(t, string(p.Expiration), "30000")
	must.Equal(t, string(p.ContentType), "text/plain")
	must.Equal(t, string(p.CorrelationID), "7")
	var headers []any
	for name, v := range p.Headers.All() {
		headers = append(headers, string(name), v.Any())
	}
	must.Equal(t, headers, []any{
		HeaderClientID, "dev7", HeaderUsername, "fleet", HeaderRetain, true, HeaderReplyToTopic, "dev.7.reply", "a", "2", "b", "1",
	})
}

func TestToAMQPOmitsUnrepresentableProperties(t *testing.T) {
	largeValue := strings.Repeat("v", 60_000)
	properties := newUserProperties("a", largeValue, "b", largeValue, "c", largeValue, "d", "small")
	properties.AddBytes(mqttcodec.ContentType, []byte("é"))
	properties.AddBytes(mqttcodec.CorrelationData, []byte{0, 0xFF})
	_, p := convertAndDecode(t, &message.Message{Topic: []byte("t"), Properties: properties})
	must.Equal(t, p.Flags, amqpcodec.HasDeliveryMode|amqpcodec.HasHeaders)
	must.Equal(t, p.Headers.Map(), map[string]any{HeaderCorrelationID: "\x00\xff", "a": largeValue, "b": largeValue, "d": "small"})
}

func TestToAMQPAllocatesNothing(t *testing.T) {
	m := message.Message{ID: message.ID{1}, Topic: []byte("a.b/c"), ClientID: []byte("c"), Properties: newUserProperties("k", "v")}
	var converted message.Message
	scratch := ToAMQP(&converted, &m, nil)
	must.Equal(t, testing.AllocsPerRun(100, func() { scratch = ToAMQP(&converted, &m, scratch) }), 0)
}

func newAMQPMessage(p amqpcodec.Properties) *message.Message {
	p.Flags |= amqpcodec.HasHeaders
	return &message.Message{Format: message.AMQP, QoS: 1, Properties: p.Append(nil)}
}

func TestMQTTOptionsAreReadFromHeaders(t *testing.T) {
	for _, c := range []struct {
		name     string
		value    fieldtable.Value
		expected MQTTOptions
	}{
		{"other", fieldtable.IntValue(2), MQTTOptions{QoS: 1}},
		{HeaderQoS, fieldtable.IntValue(2), MQTTOptions{QoS: 2}},
		{HeaderQoS, fieldtable.StringValue("0"), MQTTOptions{}},
		{HeaderQoS, fieldtable.IntValue(3), MQTTOptions{QoS: 1}},
		{HeaderRetain, fieldtable.BoolValue(true), MQTTOptions{QoS: 1, Retain: true}},
		{HeaderRetain, fieldtable.StringValue("true"), MQTTOptions{QoS: 1, Retain: true}},
		{HeaderRetain, fieldtable.StringValue("false"), MQTTOptions{QoS: 1}},
		{HeaderTopic, fieldtable.StringValue("v1.0/a"), MQTTOptions{QoS: 1, Topic: []byte("v1.0/a")}},
		{HeaderTopic, fieldtable.StringValue("v1.0/b"), MQTTOptions{QoS: 1}},
	} {
		m := newAMQPMessage(amqpcodec.Properties{Headers: fieldtable.Table(nil).Append(c.name, c.value)})
		t.Run(c.name, func(t *testing.T) { must.Equal(t, ReadMQTTOptions(m, []byte("v1.0.a")), c.expected) })
	}
}

func TestAMQPPropertiesConvertToMQTT(t *testing.T) {
	m := newAMQPMessage(amqpcodec.Properties{
		Flags: amqpcodec.HasContentType | amqpcodec.HasReplyTo, ContentType: []byte("text/plain"), ReplyTo: []byte("q"),
		Headers: fieldtable.Table(nil).
			Append(HeaderCorrelationID, fieldtable.BytesValue([]byte{0, 1})).
			Append(HeaderReplyToTopic, fieldtable.StringValue("a.+")).
			Append(HeaderReplyToTopic, fieldtable.StringValue("a.b")).
			Append(HeaderQoS, fieldtable.IntValue(1)).
			Append("s", fieldtable.StringValue("v")).Append("i", fieldtable.IntValue(5)).Append("t", fieldtable.BoolValue(true)).
			Append("when", fieldtable.TimestampValue(9)).Append("void", fieldtable.VoidValue()).Append("d", fieldtable.FloatValue(1.5)).
			Append("decimal", fieldtable.DecimalValue(fieldtable.Decimal{Digits: 1})).Append("table", fieldtable.TableValue(nil)).
			Append("binary", fieldtable.StringValue("\xff")),
	})
	var expected mqttcodec.Properties
	expected.AddBytes(mqttcodec.ContentType, []byte("text/plain"))
	expected.AddBytes(mqttcodec.CorrelationData, []byte{0, 1})
	expected.AddBytes(mqttcodec.ResponseTopic, []byte("a/b"))
	expected = append(expected, newUserProperties("s", "v", "i", "5", "t", "true", "when", "9", "void", "", "d", "1.50000000000000000000e+00")...)
	scratch := AppendMQTTProperties(nil, m)
	must.Equal(t, string(scratch), string(expected))

	m = newAMQPMessage(amqpcodec.Properties{Headers: fieldtable.Table(nil).Append("i", fieldtable.IntValue(5)).Append(HeaderReplyToTopic, fieldtable.StringValue("a.b"))})
	must.Equal(t, testing.AllocsPerRun(100, func() { scratch = AppendMQTTProperties(scratch[:0], m) }), 0)
}

func TestRoutingKeyIsValidatedAsTopic(t *testing.T) {
	for key, expected := range map[string]bool{"a.*.c": true, "a/b.c": true, "": false, "a.+": false, "a.#": false, "a\x00": false, "\xff": false} {
		if actual := IsValidTopic([]byte(key)); actual != expected {
			t.Errorf("key %q is a valid topic: actual %v, expected %v", key, actual, expected)
		}
	}
}
