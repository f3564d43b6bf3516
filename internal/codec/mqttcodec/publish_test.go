package mqttcodec

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func randomProperties(r *rand.Rand) (b Properties) {
	text := func() []byte { return bytes.Repeat([]byte("é"), r.IntN(1<<r.IntN(15))) }
	for _, id := range []PropertyID{ContentType, ResponseTopic, CorrelationData} {
		if r.IntN(2) == 0 {
			b.AddBytes(id, text())
		}
	}
	for range r.IntN(3) {
		b.AddUser(text(), text())
	}
	return b
}

func TestRandomMessagesRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var actual Publish // reused, so that stale fields show
	for range 300 {
		v := V31 + Version(r.IntN(3))
		p := Publish{Topic: []byte("a/b"), Payload: make([]byte, r.IntN(1<<r.IntN(16))), QoS: byte(r.IntN(3)), Retain: r.IntN(2) == 0}
		if p.QoS > 0 {
			p.PacketID, p.Dup = uint16(1+r.IntN(65535)), r.IntN(2) == 0
		}
		if v == V5 {
			p.Properties, p.TopicAlias = randomProperties(r), uint16(r.IntN(3))
			p.HasMessageExpiry, p.MessageExpiry = true, r.Uint32()
			for range r.IntN(3) {
				p.SubscriptionIDs = append(p.SubscriptionIDs, 1+r.Uint32N(1<<r.IntN(28)))
			}
		}
		buf := p.Append(nil, v)
		h, _, _ := ReadHeader(buf)
		if err := actual.Decode(v, h, h.Body(buf), nil); err != nil || !equalPackets(&actual, &p) || p.Size(v) != len(buf) {
			t.Fatalf("%+v came back as %+v, %v; size %d of %d", p, actual, err, p.Size(v), len(buf))
		}
		c := &Connect{Version: v, ClientID: []byte("c"), HasWill: true, Will: Will{Topic: p.Topic, Payload: p.Payload, Properties: p.Properties, QoS: p.QoS}}
		if again, err := decode(v, c.Append(nil)); err != nil || !equalPackets(c, again) {
			t.Fatalf("%+v came back as %+v, %v", c, again, err)
		}
	}
}

func TestScratchIsUsedOnlyForInterleavedProperties(t *testing.T) {
	for words, gathered := range map[string]bool{
		"30 'a 0e 230001 0101 03 'x 0200000001": false,
		"30 'a 0e 0101 230001 03 'x 0200000001": true,
	} {
		var p Publish
		var scratch []byte
		buf := buildPacket(words)
		h, _, _ := ReadHeader(buf)
		err := p.Decode(V5, h, h.Body(buf), &scratch)
		if err != nil || !bytes.Equal(p.Properties, parseWireNotation("0101 03 'x")) || (scratch != nil) != gathered || !bytes.Equal(buf, buildPacket(words)) {
			t.Errorf("%s: % x, %v; scratch % x", words, p.Properties, err, scratch)
		}
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	publish, ack := buildPacket("32 'a 0001 09 0101 230001 03 'x ff"), buildPacket("40 0001 10")
	scratch, out := make([]byte, 0, 64), make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() {
		var p Publish
		var a Ack
		ph, _, _ := ReadHeader(publish)
		ah, _, _ := ReadHeader(ack)
		if p.Decode(V5, ph, ph.Body(publish), &scratch) != nil || a.Decode(V5, ah, ah.Body(ack)) != nil {
			t.Error("refused")
		}
		a.Append(p.Append(out, V5), V5)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkPublish(b *testing.B) {
	for name, properties := range map[string]Properties{"bare": nil, "properties": parseWireNotation(endToEnd)} {
		p := Publish{Topic: []byte("site/3/dev/000123/temp"), Payload: make([]byte, 64), QoS: 1, PacketID: 1, Properties: properties}
		buf, out := p.Append(nil, V5), make([]byte, 0, 256)
		b.Run("Decode/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				h, _, _ := ReadHeader(buf)
				if err := p.Decode(V5, h, h.Body(buf), nil); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run("Append/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				p.Append(out, V5)
			}
		})
	}
}

func BenchmarkAckRoundTrip(b *testing.B) {
	a, buf := Ack{Type: PUBACK, PacketID: 1}, make([]byte, 0, 4)
	b.ReportAllocs()
	for b.Loop() {
		buf = a.Append(buf[:0], V5)
		h, _, _ := ReadHeader(buf)
		if err := a.Decode(V5, h, h.Body(buf)); err != nil {
			b.Fatal(err)
		}
	}
}
