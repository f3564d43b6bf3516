package mqttcodec

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// parseWireNotation builds bytes from words that are hex, or 'text with its length before it.
func parseWireNotation(words string) []byte {
	var out []byte
	for word := range strings.FieldsSeq(words) {
		if text, ok := strings.CutPrefix(word, "'"); ok {
			out = append(append(out, 0, byte(len(text))), text...)
			continue
		}
		b, err := hex.DecodeString(word)
		if err != nil {
			panic(err)
		}
		out = append(out, b...)
	}
	return out
}

// buildPacket is parseWireNotation for a short packet, and inserts the remaining
// length.
func buildPacket(words string) []byte {
	b := parseWireNotation(words)
	return append([]byte{b[0], byte(len(b) - 1)}, b[1:]...)
}

type versionedCodec interface {
	Decode(Version, Header, []byte) error
}

var errIncomplete = errors.New("incomplete packet")

func decode(v Version, buf []byte) (any, error) {
	h, ok, err := ReadHeader(buf)
	if err != nil {
		return nil, err
	}
	if !ok || len(buf) < h.Size() {
		return nil, errIncomplete
	}
	switch h.Type {
	case CONNECT:
		c := new(Connect)
		return c, c.Decode(h, h.Body(buf), nil)
	case PUBLISH:
		p := new(Publish)
		return p, p.Decode(v, h, h.Body(buf), nil)
	}
	p := [...]versionedCodec{
		CONNACK: new(Connack), PUBACK: new(Ack), PUBREC: new(Ack), PUBREL: new(Ack), PUBCOMP: new(Ack),
		SUBSCRIBE: new(Subscribe), SUBACK: new(Suback), UNSUBSCRIBE: new(Unsubscribe), UNSUBACK: new(Unsuback),
		PINGREQ: new(Ping), PINGRESP: new(Ping), DISCONNECT: new(Disconnect), AUTH: new(Auth),
	}[h.Type]
	return p, p.Decode(v, h, h.Body(buf))
}

func encode(dst []byte, v Version, p any) []byte {
	if c, ok := p.(*Connect); ok {
		return c.Append(dst)
	}
	return p.(interface{ Append([]byte, Version) []byte }).Append(dst, v)
}

// equalPackets compares packets, taking nil and empty slices as equal.
func equalPackets(a, b any) bool {
	return reflect.TypeOf(a) == reflect.TypeOf(b) && fmt.Sprint(a) == fmt.Sprint(b)
}

type example struct {
	version Version
	words   string
	packet  any
}

const endToEnd = "01 01 03 'json 08 'r 09 0001ff 26 'k 'v 26 'k 'w"

// canonicalExamples holds packets whose bytes and values convert both ways.
var canonicalExamples = []example{
	{V31, "10 'MQIsdp 03 02 003c 'c", &Connect{Version: V31, CleanStart: true, KeepAlive: 60, ClientID: []byte("c")}},
	{V311, "10 'MQTT 04 02 0000 '", &Connect{Version: V311, CleanStart: true}},
	{V311, "10 'MQTT 04 f4 0001 'c 'w 'bye 'u 000100", &Connect{
		Version: V311, KeepAlive: 1, ClientID: []byte("c"), HasUsername: true, Username: []byte("u"), HasPassword: true, Password: []byte{0},
		HasWill: true, Will: Will{Topic: []byte("w"), Payload: []byte("bye"), QoS: 2, Retain: true},
	}},
	{V5, "10 'MQTT 05 40 0000 00 ' 'p", &Connect{Version: V5, HasPassword: true, Password: []byte("p")}},
	{V5, "10 'MQTT 05 0c 0000 08 1100000009 21000a 'c 29 1800000005 0200000000 " + endToEnd + " 'w 'x", &Connect{
		Version: V5, Properties: parseWireNotation("1100000009 21000a"), ClientID: []byte("c"), HasWill: true,
		Will: Will{Topic: []byte("w"), Payload: []byte("x"), QoS: 1, Delay: 5, HasMessageExpiry: true, Properties: parseWireNotation(endToEnd)},
	}},
	{V311, "20 01 00", &Connack{SessionPresent: true}},
	{V31, "20 00 04", &Connack{Code: BadUserNameOrPassword}},
	{V5, "20 00 87 00", &Connack{Code: NotAuthorized}},
	{V5, "20 01 00 09 12 'c 13001e 2401", &Connack{SessionPresent: true, Properties: parseWireNotation("12 'c 13001e 2401")}},
	{V311, "31 'a/b", &Publish{Topic: []byte("a/b"), Retain: true}},
	{V31, "3c 'é 0102 ff00", &Publish{Topic: []byte("é"), QoS: 2, Dup: true, PacketID: 258, Payload: parseWireNotation("ff00")}},
	{V311, "30 0003efbbbf", &Publish{Topic: []byte("\uFEFF")}}, // [MQTT-1.5.4-3]
	{V5, "30 'a 00 ff", &Publish{Topic: []byte("a"), Payload: parseWireNotation("ff")}},
	{V5, "30 ' 03 230007", &Publish{TopicAlias: 7}},
	{V5, "32 'a 0001 27 020000003c 0b8001 " + endToEnd + " ff", &Publish{
		Topic: []byte("a"), QoS: 1, PacketID: 1, HasMessageExpiry: true, MessageExpiry: 60,
		SubscriptionIDs: []uint32{128}, Properties: parseWireNotation(endToEnd), Payload: parseWireNotation("ff"),
	}},
	{V311, "40 0001", &Ack{Type: PUBACK, PacketID: 1}},
	{V5, "50 0001 10", &Ack{Type: PUBREC, PacketID: 1, Code: NoMatchingSubscribers}},
	{V5, "62 ffff", &Ack{Type: PUBREL, PacketID: 65535}},
	{V5, "70 0001 92 04 1f 'x", &Ack{Type: PUBCOMP, PacketID: 1, Code: PacketIdentifierNotFound, Properties: parseWireNotation("1f 'x")}},
	{V311, "82 0001 '+/# 02 '$share/ 00", &Subscribe{PacketID: 1, Subscriptions: []Subscription{{Filter: []byte("+/#"), QoS: 2}, {Filter: []byte("$share/")}}}},
	{V5, "82 0001 02 0b05 'a 2d '$share/g/# 00", &Subscribe{PacketID: 1, Properties: parseWireNotation("0b05"), Subscriptions: []Subscription{
		{Filter: []byte("a"), QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: DoNotSendRetained}, {Filter: []byte("$share/g/#")},
	}}},
	{V311, "90 0001 02 80", &Suback{PacketID: 1, Codes: []ReasonCode{GrantedQoS2, UnspecifiedError}}},
	{V5, "90 0001 00 00 87", &Suback{PacketID: 1, Codes: []ReasonCode{GrantedQoS0, NotAuthorized}}},
	{V311, "a2 0001 'a '#", &Unsubscribe{PacketID: 1, Filters: [][]byte{[]byte("a"), []byte("#")}}},
	{V5, "a2 0001 07 26 'k 'v 'a", &Unsubscribe{PacketID: 1, Properties: parseWireNotation("26 'k 'v"), Filters: [][]byte{[]byte("a")}}},
	{V311, "b0 0001", &Unsuback{PacketID: 1}},
	{V5, "b0 0001 00 11", &Unsuback{PacketID: 1, Codes: []ReasonCode{NoSubscriptionExisted}}},
	{V5, "c0", &Ping{PINGREQ}},
	{V5, "d0", &Ping{PINGRESP}},
	{V311, "e0", &Disconnect{Code: NormalDisconnection}},
	{V5, "e0 04 05 1100000000", &Disconnect{Code: DisconnectWithWill, Properties: parseWireNotation("1100000000")}},
	{V5, "f0 18 04 15 'm", &Auth{Code: ContinueAuthentication, Properties: parseWireNotation("15 'm")}},
}

// nonCanonicalExamples holds valid packets that the encoder would encode differently.
var nonCanonicalExamples = []example{
	{V31, "6a 0001", &Ack{Type: PUBREL, PacketID: 1}},
	{V31, "8a 0001 'a 00", &Subscribe{PacketID: 1, Subscriptions: []Subscription{{Filter: []byte("a")}}}},
	{V31, "aa 0001 'a", &Unsubscribe{PacketID: 1, Filters: [][]byte{[]byte("a")}}},
	{V31, "10 'MQIsdp 03 e8 0000 'c", &Connect{Version: V31, ClientID: []byte("c")}},
	{V5, "40 0001 00 00", &Ack{Type: PUBACK, PacketID: 1}},
	{V5, "e0 00", &Disconnect{}},
	{V5, "30 'a 0d 0101 0b01 03 'x 0b02 230001", &Publish{Topic: []byte("a"), Properties: parseWireNotation("0101 03 'x"), SubscriptionIDs: []uint32{1, 2}, TopicAlias: 1}},
}

// lossyExamples holds values of which the version can express only a part.
var lossyExamples = []example{
	{V31, "20 00 00", &Connack{SessionPresent: true}},
	{V311, "20 00 05", &Connack{Code: Banned, Properties: parseWireNotation("1f 'x")}},
	{V311, "30 'a", &Publish{Topic: []byte("a"), Properties: parseWireNotation(endToEnd), HasMessageExpiry: true}},
	{V311, "40 0001", &Ack{Type: PUBACK, PacketID: 1, Code: NoMatchingSubscribers}},
	{V311, "90 0001 80", &Suback{PacketID: 1, Codes: []ReasonCode{NotAuthorized}}},
	{V311, "b0 0001", &Unsuback{PacketID: 1, Codes: []ReasonCode{Success}}},
}

func TestDecode(t *testing.T) {
	for _, e := range append(nonCanonicalExamples, canonicalExamples...) {
		if actual, err := decode(e.version, buildPacket(e.words)); err != nil || !equalPackets(actual, e.packet) {
			t.Errorf("%s: actual %+v, %v", e.words, actual, err)
		}
	}
}

func TestAppend(t *testing.T) {
	for _, e := range append(lossyExamples, canonicalExamples...) {
		if actual := encode([]byte(">"), e.version, e.packet); string(actual) != ">"+string(buildPacket(e.words)) {
			t.Errorf("%s: actual % x", e.words, actual[1:])
		}
	}
}

// checkStable requires that buf is refused with a proper error, or decodes to
// a value that survives another trip.
func checkStable(t *testing.T, v Version, buf []byte) {
	t.Helper()
	p, err := decode(v, buf)
	if err != nil {
		if e, ok := errors.AsType[*Error](err); !errors.Is(err, errIncomplete) && (!ok || !e.Code.Failed()) {
			t.Fatalf("% x: improper error %v", buf, err)
		}
		return
	}
	if again, err := decode(v, encode(nil, v, p)); err != nil || !equalPackets(p, again) {
		t.Fatalf("% x: %+v came back as %+v, %v", buf, p, again, err)
	}
}

func TestTruncationAndCorruptionAtEveryOffset(t *testing.T) {
	for _, e := range canonicalExamples {
		whole := buildPacket(e.words)
		for n := range whole {
			if _, err := decode(e.version, whole[:n]); !errors.Is(err, errIncomplete) {
				t.Errorf("%s cut at %d: %v", e.words, n, err)
			}
			if n >= 2 {
				short := append([]byte{whole[0], byte(n - 2)}, whole[2:n]...)
				if p, err := decode(e.version, short); err == nil && equalPackets(p, e.packet) {
					t.Errorf("%s decodes the same from %d bytes", e.words, n)
				}
				checkStable(t, e.version, short)
			}
			for bit := range 8 {
				damaged := bytes.Clone(whole)
				damaged[n] ^= 1 << bit
				checkStable(t, e.version, damaged)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, e := range append(nonCanonicalExamples, canonicalExamples...) {
		f.Add(buildPacket(e.words))
	}
	f.Fuzz(func(t *testing.T, buf []byte) {
		for v := V31; v <= V5; v++ {
			checkStable(t, v, buf)
		}
		Properties(buf).Uint(TopicAlias)
	})
}
