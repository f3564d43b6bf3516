package mqtt

import (
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// In the bodies below, ~ stands for an empty property list in MQTT 5, and for
// nothing in 3.1.1; ^ is the protocol level.
func buildPacket(v mqttcodec.Version, first byte, body string) []byte {
	properties := ""
	if v == mqttcodec.V5 {
		properties = "\x00"
	}
	body = strings.NewReplacer("~", properties, "^", string([]byte{byte(v)})).Replace(body)
	return append([]byte{first, byte(len(body))}, body...)
}

// encodeString is a string with its length.
func encodeString(s string) string { return string([]byte{0, byte(len(s))}) + s }

func TestBadConnectsAreRefused(t *testing.T) {
	connect := func(flags byte, payload string) string {
		return encodeString("MQTT") + "^" + string([]byte{flags}) + "\x00\x00~" + payload
	}
	id, bad := encodeString("c"), encodeString("\xff")
	for _, c := range []struct {
		name string
		clauses
		body string
	}{
		{"reserved flag", clauses{v5: "[MQTT-3.1.2-3] [MQTT-3.1.4-1]", v311: "[MQTT-3.1.2-3] [MQTT-3.1.4-1]"}, connect(0x03, id)},
		{"will flag without a will", clauses{v5: "[MQTT-3.1.2-9]", v311: "[MQTT-3.1.2-9]"}, connect(0x06, id)},
		{"will without its flag", clauses{v5: "[MQTT-3.1.3-1]", v311: "[MQTT-3.1.2-11] [MQTT-3.1.3-1]"}, connect(0x02, id+"~"+encodeString("w")+encodeString("x"))},
		{"will QoS without a will", clauses{v5: "[MQTT-3.1.2-11]", v311: "[MQTT-3.1.2-13]"}, connect(0x0A, id)},
		{"will QoS 3", clauses{v5: "[MQTT-3.1.2-12]", v311: "[MQTT-3.1.2-14]"}, connect(0x1E, id+"~"+encodeString("w")+encodeString("x"))},
		{"will retain without a will", clauses{v5: "[MQTT-3.1.2-13]", v311: "[MQTT-3.1.2-15]"}, connect(0x22, id)},
		{"user name without its flag", clauses{v5: "[MQTT-3.1.2-16]", v311: "[MQTT-3.1.2-18]"}, connect(0x02, id+encodeString("u"))},
		{"flag without a user name", clauses{v5: "[MQTT-3.1.2-17]", v311: "[MQTT-3.1.2-19]"}, connect(0x82, id)},
		{"password without its flag", clauses{v5: "[MQTT-3.1.2-18]", v311: "[MQTT-3.1.2-20]"}, connect(0x82, id+encodeString("u")+encodeString("p"))},
		{"flag without a password", clauses{v5: "[MQTT-3.1.2-19]", v311: "[MQTT-3.1.2-21]"}, connect(0xC2, id+encodeString("u"))},
		{"password alone", clauses{v311: "[MQTT-3.1.2-22]"}, connect(0x42, id+encodeString("p"))},
		{"no client id", clauses{v5: "[MQTT-3.1.3-3]", v311: "[MQTT-3.1.3-3]"}, connect(0x02, "")},
		{"client id not UTF-8", clauses{v5: "[MQTT-3.1.3-4]", v311: "[MQTT-3.1.3-4]"}, connect(0x02, bad)},
		{"will topic not UTF-8", clauses{v5: "[MQTT-3.1.3-11]", v311: "[MQTT-3.1.3-10]"}, connect(0x06, id+"~"+bad+encodeString("x"))},
		{"user name not UTF-8", clauses{v5: "[MQTT-3.1.3-12]", v311: "[MQTT-3.1.3-11]"}, connect(0x82, id+bad)},
	} {
		c.runPerVersion(t, c.name, func(_ *testing.T, b *fixture, v connectOption) {
			client := b.dial()
			client.version = connectPacket("", v).Version
			client.write(buildPacket(client.version, 0x10, c.body)).expectClosed("CONNACK malformed packet")
		})
	}
	clauses{v5: "[MQTT-3.1.2-1]", v311: "[MQTT-3.1.2-1]"}.runPerVersion(t, "protocol name", func(_ *testing.T, b *fixture, v connectOption) {
		b.dial().write(buildPacket(connectPacket("", v).Version, 0x10, encodeString("MQTX")+"^\x02\x00\x00~"+id)).expect("closed")
	})
}

func TestBadPacketsCloseTheConnection(t *testing.T) {
	const (
		one         = "\x00\x01"
		malformed   = "malformed packet"
		protocolErr = "protocol error"
	)
	for _, c := range []struct {
		name string
		clauses
		first        byte
		body, reason string
	}{
		{"surrogate", clauses{
			v5:   "[MQTT-1.5.4-1] [MQTT-3.3.2-1] [MQTT-4.13.1-1]",
			v311: "[MQTT-1.5.3-1] [MQTT-3.3.2-1] [MQTT-4.8.0-1]",
		}, 0x30, encodeString("\xed\xa0\x80") + "~", malformed},
		{"NUL", clauses{v5: "[MQTT-1.5.4-2] [MQTT-4.7.3-2]", v311: "[MQTT-1.5.3-2] [MQTT-4.7.3-2]"}, 0x30, encodeString("a\x00") + "~", malformed},
		{"user property not UTF-8", clauses{v5: "[MQTT-1.5.7-1]"}, 0x30, encodeString("t") + "\x07\x26" + encodeString("k") + encodeString("\xff"), malformed},
		{"response topic not UTF-8", clauses{v5: "[MQTT-3.3.2-13]"}, 0x30, encodeString("t") + "\x04\x08" + encodeString("\xff"), malformed},
		{"content type not UTF-8", clauses{v5: "[MQTT-3.3.2-19]"}, 0x30, encodeString("t") + "\x04\x03" + encodeString("\xff"), malformed},
		{"no property length", clauses{v5: "[MQTT-2.2.2-1]"}, 0x30, encodeString("t"), malformed},
		{"PINGREQ flags", clauses{v5: "[MQTT-2.1.3-1]", v311: "[MQTT-2.2.2-1] [MQTT-2.2.2-2]"}, 0xC1, "", malformed},
		{"PUBREL flags", clauses{v5: "[MQTT-3.6.1-1]", v311: "[MQTT-3.6.1-1]"}, 0x60, one, malformed},
		{"SUBSCRIBE flags", clauses{v5: "[MQTT-3.8.1-1]", v311: "[MQTT-3.8.1-1]"}, 0x80, one + "~" + encodeString("t") + "\x00", malformed},
		{"UNSUBSCRIBE flags", clauses{v5: "[MQTT-3.10.1-1]", v311: "[MQTT-3.10.1-1]"}, 0xA0, one + "~" + encodeString("t"), malformed},
		{"DISCONNECT flags", clauses{v5: "[MQTT-3.14.1-1]", v311: "[MQTT-3.14.1-1]"}, 0xE1, "", malformed},
		{"AUTH flags", clauses{v5: "[MQTT-3.15.1-1]"}, 0xF1, "", malformed},
		{"AUTH", clauses{v5: "[MQTT-4.12.0-7]"}, 0xF0, "", protocolErr},
		{"packet id 0", clauses{v5: "[MQTT-2.2.1-3]", v311: "[MQTT-2.3.1-1]"}, 0x32, encodeString("t") + "\x00\x00~", protocolErr},
		{"DUP at QoS 0", clauses{v5: "[MQTT-3.3.1-2]", v311: "[MQTT-3.3.1-2]"}, 0x38, encodeString("t") + "~", malformed},
		{"QoS 3", clauses{v5: "[MQTT-3.3.1-4]", v311: "[MQTT-3.3.1-4]"}, 0x36, encodeString("t") + one + "~", malformed},
		{"wildcard in a topic", clauses{v5: "[MQTT-3.3.2-2] [MQTT-4.7.0-1]", v311: "[MQTT-3.3.2-2] [MQTT-4.7.1-1]"}, 0x30, encodeString("a/+") + "~", "topic name invalid"},
		{"empty topic", clauses{v5: "[MQTT-4.7.3-1]", v311: "[MQTT-4.7.3-1]"}, 0x30, encodeString("") + "~", protocolErr},
		{"filter not UTF-8", clauses{v5: "[MQTT-3.8.3-1]", v311: "[MQTT-3.8.3-1]"}, 0x82, one + "~" + encodeString("\xff") + "\x00", malformed},
		{"SUBSCRIBE without a filter", clauses{v5: "[MQTT-3.8.3-2]", v311: "[MQTT-3.8.3-3]"}, 0x82, one + "~", protocolErr},
		{"reserved options", clauses{v5: "[MQTT-3.8.3-5]", v311: "[MQTT-3-8.3-4]"}, 0x82, one + "~" + encodeString("t") + "\x40", malformed},
		{"misplaced #", clauses{v5: "[MQTT-4.7.1-1]", v311: "[MQTT-4.7.1-2]"}, 0x82, one + "~" + encodeString("#/a") + "\x00", malformed},
		{"misplaced +", clauses{v5: "[MQTT-4.7.1-2]", v311: "[MQTT-4.7.1-3]"}, 0x82, one + "~" + encodeString("a+") + "\x00", malformed},
		{"UNSUBSCRIBE not UTF-8", clauses{v5: "[MQTT-3.10.3-1]", v311: "[MQTT-3.10.3-1]"}, 0xA2, one + "~" + encodeString("\xff"), malformed},
		{"UNSUBSCRIBE without a filter", clauses{v5: "[MQTT-3.10.3-2]", v311: "[MQTT-3.10.3-2]"}, 0xA2, one + "~", protocolErr},
	} {
		c.runPerVersion(t, c.name, func(_ *testing.T, b *fixture, v connectOption) {
			client := b.connect("c", v)
			client.write(buildPacket(client.version, c.first, c.body)).expectClosed("DISCONNECT " + c.reason)
		})
	}
}
