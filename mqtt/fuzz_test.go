package mqtt

import (
	"io"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/session"
)

// FuzzConnection sends arbitrary bytes on two successive connections. Every response
// must decode, and the broker must still serve other clients.
func FuzzConnection(f *testing.F) {
	for _, v := range versions {
		seed := connectPacket("c", version(v), persistent, will("w", "x", 1), withProperty(mqttcodec.TopicAliasMaximum, 2)).Append(nil)
		for _, p := range []appender{
			retain(newPublish("a/b/c", "x", 1, 1)), newSubscribe(1, filter("a/#", 2), filter("$share/g/+/b/c", 1)),
			withExpiry(newPublish("a/b/c", "y", 2, 2), 1), newPublish("a/b/c", "z", 0, 0), ping,
			pubrel(2), puback(1), pubrec(2), pubcomp(2), puback(3), newUnsubscribe("a/#"), &mqttcodec.Disconnect{},
		} {
			seed = p.Append(seed, v)
		}
		f.Add(seed)
		f.Add(seed[:len(seed)-10])
	}
	b := newFixture(f, Options{}) // once: a store takes far longer to open than an input to play
	f.Cleanup(b.stop)
	f.Fuzz(func(t *testing.T, data []byte) {
		data = data[:min(len(data), 16<<10)]
		b.exchangeBytes(t, data)
		b.exchangeBytes(t, data)
		must.Equal(t, b.exchangeBytes(t, ping.Append(connectPacket("other-client").Append(nil), mqttcodec.V5)), []string{"CONNACK", "PINGRESP"})
		for _, id := range b.bridge().Sessions.ClientIDs() {
			b.bridge().Sessions.Delete(id)
		}
		must.Equal(t, b.bridge().Sessions.Count(), session.Counts{})
	})
}

// exchangeBytes sends bytes, and describes all that comes back before the close.
func (b *fixture) exchangeBytes(t *testing.T, data []byte) []string {
	c := b.dial()
	defer c.conn.Close()
	c.t, c.version = t, detectVersion(data)
	must.Do(c.conn.SetDeadline(time.Now().Add(time.Minute)))
	must.Do(c.write(data).conn.CloseWrite())
	c.input = must.Get(io.ReadAll(c.conn))
	lines := c.parsePackets()
	must.Equal(t, len(c.input), 0)
	return lines
}

func detectVersion(data []byte) mqttcodec.Version {
	var p mqttcodec.Connect
	if h, ok, _ := mqttcodec.ReadHeader(data); ok && h.Size() <= len(data) {
		_ = p.Decode(h, h.Body(data), nil)
		if p.Version != 0 { // which is set after an error too
			return p.Version
		}
	}
	return mqttcodec.V311
}
