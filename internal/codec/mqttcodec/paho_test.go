package mqttcodec

import (
	"bytes"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

// Paho parses each packet into its own fields and encodes those afresh, in its
// own order of properties. The values must survive.
func TestRoundTripThroughPaho(t *testing.T) {
	for _, e := range canonicalExamples {
		if e.version != V5 {
			continue
		}
		pahoPacket, err := packets.ReadPacket(bytes.NewReader(encode(nil, V5, e.packet)))
		if err != nil {
			t.Errorf("%s: paho reads %v", e.words, err)
			continue
		}
		var buf bytes.Buffer
		if c, ok := pahoPacket.Content.(*packets.Connect); ok && c.WillFlag {
			checkPahoWill(t, c, e.packet.(*Connect))
			continue
		}
		if _, err := pahoPacket.WriteTo(&buf); err != nil {
			t.Fatal(err)
		}
		actual, err := decode(V5, buf.Bytes())
		if ack, ok := actual.(*Connack); ok && ack.SessionPresent {
			ack.Properties = sortProperties(ack.Properties)
		}
		if err != nil || !equalPackets(actual, e.packet) {
			t.Errorf("%s: paho writes % x: %+v, %v", e.words, buf.Bytes(), actual, err)
		}
	}
}

// checkPahoWill compares what paho parsed, because it leaves most of a will's
// properties out when it encodes.
func checkPahoWill(t *testing.T, pahoPacket *packets.Connect, original *Connect) {
	t.Helper()
	p := pahoPacket.WillProperties
	block, err := p.Pack(packets.PUBLISH)
	if err != nil {
		t.Fatal(err)
	}
	will := Will{
		Topic: []byte(pahoPacket.WillTopic), Payload: pahoPacket.WillMessage, QoS: pahoPacket.WillQOS, Retain: pahoPacket.WillRetain,
		Delay: *p.WillDelayInterval, MessageExpiry: *p.MessageExpiry, HasMessageExpiry: true,
		Properties: block,
	}
	expected := original.Will
	expected.Properties = parseWireNotation("0101 0200000000 " + endToEnd[len("01 01"):])
	if !equalPackets(will, expected) {
		t.Errorf("paho reads the will as %+v, expected %+v", will, expected)
	}
}

// sortProperties sorts a block without user properties by identifier.
func sortProperties(in Properties) (out Properties) {
	for id := range PropertyID(len(propertyRules)) {
		if p, ok := in.find(id); ok && !out.AddUint(id, p.Uint) {
			out.AddBytes(id, p.Value)
		}
	}
	return out
}

func TestAllowedPropertiesMatchPaho(t *testing.T) {
	for id, rule := range propertyRules {
		for typ := CONNACK; typ <= AUTH; typ++ { // paho counts the will as CONNECT
			if original := rule.in.has(typ); original != packets.ValidateID(byte(typ), byte(id)) {
				t.Errorf("%v in %v: we say %v", PropertyID(id), typ, original)
			}
		}
	}
}
