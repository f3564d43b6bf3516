package amqp

import (
	"cmp"
	"slices"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// sendDeliveryLocked sends m, which is in AMQP format, with the next delivery tag. retainer
// may be nil. The caller holds ch.mu.
func (ch *channel) sendDeliveryLocked(consumerTag []byte, m *message.Message, retainer message.Retainer, redelivered bool) {
	ch.lastDeliveryTag++
	sock := ch.conn.sock
	method := amqpcodec.BasicDeliver{ConsumerTag: consumerTag, DeliveryTag: ch.lastDeliveryTag, Redelivered: redelivered, Exchange: m.Exchange, RoutingKey: m.Topic}
	if retainer != nil && sock.ShouldStream(len(m.Payload)) {
		sock.EndWriteStreaming(ch.appendHeader(method.Append(sock.BeginWrite(), ch.number), m), retainer.AddRef(), ch.appendBody)
	} else {
		sock.EndWrite(ch.appendContent(method.Append(sock.BeginWriteWithSize(m.Size()), ch.number), m))
	}
	ch.conn.countSent(m)
}

func (c *Connection) countSent(m *message.Message) {
	c.sentBytes.Add(uint64(len(m.Payload)))
	if c.sentCount.Add(1) == 1 {
		c.sock.Wake() // endBatch adds the counts to the metrics
	}
}

func (ch *channel) appendContent(out []byte, m *message.Message) []byte {
	return ch.appendBody(ch.appendHeader(out, m), m.Payload)
}

func (ch *channel) appendHeader(out []byte, m *message.Message) []byte {
	properties, frameMax := m.Properties, ch.conn.frameMax
	if excess := amqpcodec.ContentSize(len(properties), 0, frameMax) - frameMax; excess > 0 {
		properties = dropHeaders(m, excess)
		ch.conn.server.monitor.HeadersDropped.Add(1)
	}
	return amqpcodec.AppendContentHeader(out, ch.number, properties, len(m.Payload))
}

func (ch *channel) appendBody(out, chunk []byte) []byte {
	return amqpcodec.AppendBody(out, ch.number, chunk, ch.conn.frameMax)
}

// dropHeaders returns the properties of m with at least excessBytes of headers removed.
// Properties cannot span frames, and a frame beyond frame_max would close each consumer
// that the message is sent to. The publisher's headers go first, the largest first, so
// that a publisher cannot displace those that the broker wrote.
func dropHeaders(m *message.Message, excessBytes int) []byte {
	type header struct {
		encoded  fieldtable.Table
		priority int
	}
	properties := convert.DecodeProperties(m)
	var headers []*header
	for name, value := range properties.Headers.All() {
		headers = append(headers, &header{fieldtable.AppendField(nil, name, value), getHeaderPriority(name)})
	}
	dropOrder := slices.SortedStableFunc(slices.Values(headers), func(a, b *header) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(len(b.encoded), len(a.encoded)))
	})
	for _, h := range dropOrder {
		if excessBytes <= 0 {
			break
		}
		excessBytes -= len(h.encoded)
		h.encoded = nil
	}
	properties.Headers = nil
	for _, h := range headers {
		properties.Headers = append(properties.Headers, h.encoded...)
	}
	return properties.Append(nil)
}

// getHeaderPriority is higher for a header that dropHeaders keeps longer.
func getHeaderPriority(name []byte) int {
	switch string(name) {
	case convert.HeaderClientID, convert.HeaderUsername:
		return 2
	case convert.HeaderTopic, convert.HeaderRetain, "x-delivery-count", "x-stream-offset", "x-death",
		"x-first-death-reason", "x-first-death-queue", "x-first-death-exchange",
		"x-last-death-reason", "x-last-death-queue", "x-last-death-exchange":
		return 1
	}
	return 0
}
