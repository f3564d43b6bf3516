package mqtt

import (
	"math"
	"time"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/session"
)

// link adapts a conn to session.Link, and is called from any goroutine. It reads only
// fields that are constant after the handshake, and changes only outboundAliases and
// eviction.
type link conn

func (l *link) Send(d *session.Delivery) (refused monitor.DropReason, sent bool) {
	// Data format 1 can hold a topic with a control character, which would disconnect
	// the subscriber.
	if !l.session.MayReceive(l.bridge.VHost.Name(), d) || !d.IsDirect && mqttcodec.CheckText(d.Topic, "topic name") != nil {
		return monitor.DropForbidden, false
	}
	p := mqttcodec.Publish{Topic: d.Topic, Payload: d.Message.Payload, PacketID: d.PacketID, QoS: d.QoS, Dup: d.Dup, Retain: d.Retain}
	if l.version == mqttcodec.V5 && !l.addProperties(&p, d) {
		return monitor.DropTooLarge, false
	}
	if t := l.transport; t.ShouldStream(len(p.Payload)) {
		m := d.Retainer.AddRef()
		t.EndWriteStreaming(p.AppendHeaders(t.BeginWrite(), l.version), m, appendChunk)
	} else {
		d.Batch.EndWrite(t, p.Append(t.BeginWriteWithSize(d.Message.Size()), l.version))
	}
	return 0, true
}

func appendChunk(dst, chunk []byte) []byte { return append(dst, chunk...) }

// addProperties sets the MQTT 5 properties of p, and reports whether p fits the
// client's Maximum Packet Size.
func (l *link) addProperties(p *mqttcodec.Publish, d *session.Delivery) bool {
	m := d.Message
	p.Properties, p.SubscriptionIDs = m.Properties, d.SubscriptionIDs
	if m.Format == message.AMQP {
		d.Scratch = convert.AppendMQTTProperties(d.Scratch[:0], m)
		p.Properties = d.Scratch
	}
	if p.Properties.CheckText() != nil {
		d.Scratch = p.Properties.AppendAllowed(d.Scratch[:0])
		p.Properties = d.Scratch
	}
	if m.Expires != 0 { // [MQTT-3.3.2-6]
		const second = 1000
		p.MessageExpiry, p.HasMessageExpiry = uint32(min(max(m.Expires-d.Now+second-1, 0)/second, math.MaxUint32)), true
	}
	return l.addAlias(p) || (*conn)(l).fitsPacketSize(p.Size(mqttcodec.V5))
}

// Topics of these lengths get an alias: a shorter one would gain nothing, and a
// longer one cost much memory.
const minAliasedTopicBytes, maxAliasedTopicBytes = 4, 256

// addAlias gives the first topics that a client is sent an alias each, for the
// rest of the connection [MQTT-3.3.2-11]. It reports whether p has one, and fits.
func (l *link) addAlias(p *mqttcodec.Publish) bool {
	topic := p.Topic
	if l.maxAliases == 0 || len(topic) < minAliasedTopicBytes || len(topic) > maxAliasedTopicBytes {
		return false
	}
	alias, known := l.outboundAliases[string(topic)]
	switch {
	case known:
		p.Topic = nil
	case len(l.outboundAliases) < int(l.maxAliases):
		alias = uint16(len(l.outboundAliases) + 1)
	default:
		return false
	}
	p.TopicAlias = alias
	if !(*conn)(l).fitsPacketSize(p.Size(mqttcodec.V5)) {
		p.Topic, p.TopicAlias = topic, 0
		return false
	}
	if !known {
		if l.outboundAliases == nil {
			l.outboundAliases = map[string]uint16{}
		}
		l.outboundAliases[string(topic)] = alias
	}
	return true
}

func (l *link) SendPubrel(packetID uint16) {
	ack := mqttcodec.Ack{Type: mqttcodec.PUBREL, PacketID: packetID}
	l.transport.EndWrite(ack.Append(l.transport.BeginWrite(), l.version))
}

func (l *link) Congested() bool { return l.transport.Congested() }

// evictedBeforeLogin is the eviction of a pending connection that lost its slot.
const evictedBeforeLogin session.Eviction = math.MaxUint32

// EvictBeforeLogin implements frontend.Evictor.
func (l *link) EvictBeforeLogin() { l.Evict(evictedBeforeLogin) }

func (l *link) Wake() { l.transport.Wake() }

func (l *link) Evict(reason session.Eviction) {
	l.eviction.CompareAndSwap(0, uint32(reason))
	l.transport.Wake()
}

func (l *link) Peer() session.Peer {
	return session.Peer{
		Address: l.transport.RemoteAddr(), Version: l.version.String(),
		KeepAlive: time.Duration(l.keepAlive) * time.Second, ConnectedAt: l.connectedAt,
	}
}
