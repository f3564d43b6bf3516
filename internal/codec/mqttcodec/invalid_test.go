package mqttcodec

import (
	"errors"
	"strings"
	"testing"
)

func TestInvalidPackets(t *testing.T) {
	for _, c := range []struct {
		version Version // for a CONNECT, the one that must be reported
		words   string
		code    ReasonCode
		cause   string
	}{
		{V5, "00", MalformedPacket, "type 0"},
		{V311, "f0", MalformedPacket, "type 15"},
		{V311, "6a 0001", MalformedPacket, "[MQTT-2.1.3-1]"},
		{V31, "48 0001", MalformedPacket, "[MQTT-2.1.3-1]"},
		{V5, "80 0001 00 'a 00", MalformedPacket, "[MQTT-2.1.3-1]"},
		{V5, "c0 00", MalformedPacket, "trailing"},

		{0, "10 'HTTP 04 02 0000 'c", MalformedPacket, "[MQTT-3.1.2-1]"},
		{0, "10 'MQTT 06 02 0000 'c", UnsupportedProtocolVersion, "[MQTT-3.1.2-2]"},
		{0, "10 'MQIsdp 04 02 0000 'c", UnsupportedProtocolVersion, "[MQTT-3.1.2-2]"},
		{0, "10 'MQTT", MalformedPacket, "cut short"},
		{V5, "11 'MQTT 05 02 0000 00 'c", MalformedPacket, "[MQTT-2.1.3-1]"},
		{V5, "10 'MQTT 05 03 0000 00 'c", MalformedPacket, "[MQTT-3.1.2-3]"},
		{V5, "10 'MQTT 05 08 0000 00 'c", MalformedPacket, "[MQTT-3.1.2-11]"},
		{V5, "10 'MQTT 05 1c 0000 00 'c", MalformedPacket, "[MQTT-3.1.2-12]"},
		{V5, "10 'MQTT 05 20 0000 00 'c", MalformedPacket, "[MQTT-3.1.2-13]"},
		{V311, "10 'MQTT 04 40 0000 'c 'p", MalformedPacket, "3.1.1 [MQTT-3.1.2-22]"},
		{V311, "10 'MQTT 04 80 0000 'c", MalformedPacket, "user name is cut short"},
		{V311, "10 'MQTT 04 00 0000 'c 'u", MalformedPacket, "trailing"},
		{V311, "10 'MQTT 04 00 0000 '", ClientIdentifierNotValid, "3.1.1 [MQTT-3.1.3-8]"},
		{V31, "10 'MQIsdp 03 02 0000 '", ClientIdentifierNotValid, "client identifier"},
		{V311, "10 'MQTT 04 00 0000 0001ff", MalformedPacket, "[MQTT-1.5.4-1]"},
		{V311, "10 'MQTT 04 04 0000 'c '# '", TopicNameInvalid, "will topic"},
		{V5, "10 'MQTT 05 00 0000 03 210000 'c", ProtocolError, "receive maximum is 0"},
		{V5, "10 'MQTT 05 00 0000 05 2700000000 'c", ProtocolError, "maximum packet size is 0"},
		{V5, "10 'MQTT 05 00 0000 02 1702 'c", ProtocolError, "above 1"},
		{V5, "10 'MQTT 05 00 0000 03 16 ' 'c", ProtocolError, "authentication method"},
		{V5, "10 'MQTT 05 04 0000 00 'c 03 230001 'w '", MalformedPacket, "not allowed in a will"},

		{V311, "20 02 00", MalformedPacket, "[MQTT-3.2.2-1]"},
		{V5, "20 01 87 00", ProtocolError, "[MQTT-3.2.2-6]"},
		{V311, "20 00 06", ProtocolError, "reserved"},
		{V5, "20 00 00 02 2402", ProtocolError, "maximum QoS"},

		{V311, "36 'a 0001", MalformedPacket, "[MQTT-3.3.1-4]"},
		{V311, "38 'a", MalformedPacket, "[MQTT-3.3.1-2]"},
		{V311, "32 'a 0000", ProtocolError, "[MQTT-2.2.1-3]"},
		{V311, "30 '", ProtocolError, "[MQTT-4.7.3-1]"},
		{V5, "30 ' 02 0100", ProtocolError, "[MQTT-4.7.3-1]"},
		{V311, "30 'a/+", TopicNameInvalid, "[MQTT-4.7.0-1]"},
		{V311, "30 0003eda080", MalformedPacket, "[MQTT-1.5.4-1]"},
		{V311, "30 000100", MalformedPacket, "[MQTT-1.5.4-2]"},
		{V5, "30 'a", MalformedPacket, "property length"},
		{V5, "30 'a 8000", MalformedPacket, "[MQTT-1.5.5-1]"},
		{V5, "30 'a 02 0200 000000", MalformedPacket, "cut short"},
		{V5, "30 'a 02 7f00", MalformedPacket, "unknown"},
		{V5, "30 'a 05 1800000001", MalformedPacket, "not allowed in PUBLISH"},
		{V5, "30 'a 04 0100 0100", ProtocolError, "more than once"},
		{V5, "30 'a 02 0102", ProtocolError, "above 1"},
		{V5, "30 'a 03 230000", TopicAliasInvalid, "[MQTT-3.3.2-8]"},
		{V5, "30 'a 04 08 '#", ProtocolError, "[MQTT-3.3.2-14]"},
		{V5, "30 'a 06 26 000100 '", MalformedPacket, "[MQTT-1.5.4-2]"},

		{V5, "40 0000", ProtocolError, "[MQTT-2.2.1-3]"},
		{V311, "40 0001 00", MalformedPacket, "trailing"},
		{V5, "40 0001 92", ProtocolError, "reason code 0x92"},

		{V5, "82 0001 00", ProtocolError, "[MQTT-3.8.3-2]"},
		{V5, "82 0001 02 0b00 'a 00", ProtocolError, "identifier is 0"},
		{V5, "82 0001 04 0b01 0b02 'a 00", ProtocolError, "more than once"},
		{V311, "82 0001 'a 04", MalformedPacket, "3.1.1 [MQTT-3-8.3-4]"},
		{V5, "82 0001 00 'a 40", MalformedPacket, "[MQTT-3.8.3-5]"},
		{V5, "82 0001 00 'a 03", ProtocolError, "QoS"},
		{V5, "82 0001 00 'a 30", ProtocolError, "retain handling"},
		{V5, "82 0001 00 '$share/g/a 04", ProtocolError, "[MQTT-3.8.3-4]"},
		{V5, "82 0001 00 '$share//a 00", MalformedPacket, "[MQTT-4.8.2-1]"},
		{V5, "82 0001 00 '$share/+/a 00", MalformedPacket, "[MQTT-4.8.2-2]"},
		{V5, "82 0001 00 '$share/g 00", MalformedPacket, "[MQTT-4.8.2-2]"},
		{V311, "82 0001 ' 00", MalformedPacket, "[MQTT-4.7.3-1]"},
		{V311, "82 0001 '#/a 00", MalformedPacket, "[MQTT-4.7.1-1]"},
		{V311, "82 0001 'a# 00", MalformedPacket, "[MQTT-4.7.1-1]"},
		{V311, "a2 0001 '+a", MalformedPacket, "[MQTT-4.7.1-2]"},
		{V311, "a2 0001", ProtocolError, "[MQTT-3.10.3-2]"},
		{V311, "90 0001 87", ProtocolError, "3.1.1 [MQTT-3.9.3-2]"},
		{V5, "b0 0001 00", ProtocolError, "no reason code"},

		{V311, "e0 00", MalformedPacket, "trailing"},
		{V5, "e0 01", ProtocolError, "reason code 0x01"},
		{V5, "f0 18 00", ProtocolError, "authentication method"},
	} {
		p, err := decode(c.version, buildPacket(c.words))
		if e, ok := errors.AsType[*Error](err); !ok || e.Code != c.code || !strings.Contains(e.Error(), c.cause) {
			t.Errorf("%s: actual %v, expected %v with %q", c.words, err, c.code, c.cause)
		}
		if connect, ok := p.(*Connect); ok && connect.Version != c.version {
			t.Errorf("%s: version %v, expected %v", c.words, connect.Version, c.version)
		}
	}
}
