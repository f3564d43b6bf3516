package convert

import (
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// DecodeProperties returns a view of the properties of a message in AMQP format.
func DecodeProperties(m *message.Message) (properties amqpcodec.Properties) {
	_ = properties.Decode(m.Properties) // Formats.Accept has validated the block
	return properties
}

// RenderAMQP returns m as an AMQP 0-9-1 consumer receives it: in AMQP format, with
// its annotations and then overlay merged into the headers. A void value in
// overlay removes a header. The result is m itself or is built in buffer.
func RenderAMQP(buffer *message.Buffer, m *message.Message, overlay fieldtable.Table) *message.Message {
	rendered := m
	if m.Format != message.AMQP {
		rendered = &buffer.Message
		buffer.Converted = ToAMQP(rendered, m, buffer.Converted)
	}
	if len(m.Annotations) == 0 && len(overlay) == 0 {
		return rendered
	}
	buffer.Message = *rendered
	mergeAnnotations(buffer, m, overlay)
	return &buffer.Message
}

// mergeAnnotations rewrites buffer.Message, which is source in AMQP format.
func mergeAnnotations(buffer *message.Buffer, source *message.Message, overlay fieldtable.Table) {
	rendered := &buffer.Message
	properties := DecodeProperties(rendered)
	headers := fieldtable.Table(buffer.Headers[:0]).AppendWithoutFunc(properties.Headers, func(name []byte) bool {
		return hasField(overlay, name) || message.IsHeaderAnnotation(name) && hasField(source.Annotations, name)
	})
	for name, value := range source.Annotations.All() {
		switch {
		case string(name) == message.AnnotationRoutingKey:
			rendered.Topic, _ = value.Text()
		case string(name) == message.AnnotationTimestamp:
			seconds, _ := value.Timestamp()
			properties.Timestamp = uint64(seconds)
		case message.IsHeaderAnnotation(name) && !hasField(overlay, name):
			headers = appendUnlessVoid(headers, name, value)
		}
	}
	for name, value := range overlay.All() {
		headers = appendUnlessVoid(headers, name, value)
	}
	if len(source.Annotations) > 0 {
		rendered.Exchange, rendered.Annotations = source.Exchange, nil
		if source.Expires == 0 { // dead-lettering ends the publisher's TTL
			properties.Flags &^= amqpcodec.HasExpiration
		}
	}
	properties.Flags |= amqpcodec.HasHeaders
	properties.Headers, buffer.Headers = headers, headers
	buffer.Properties = properties.Append(buffer.Properties[:0])
	rendered.Properties = buffer.Properties
}

func hasField(table fieldtable.Table, name []byte) bool {
	_, found := table.Get(message.UnsafeString(name))
	return found
}

func appendUnlessVoid(headers fieldtable.Table, name []byte, value fieldtable.Value) fieldtable.Table {
	if value.Kind() == fieldtable.KindVoid {
		return headers
	}
	return fieldtable.AppendField(headers, name, value)
}

// RenderDelivery returns a queue's delivery as an AMQP 0-9-1 consumer receives it.
// The result is valid as long as the delivery.
func RenderDelivery(delivery *queue.Delivery) *message.Message {
	if !delivery.IsFromStream && delivery.DeliveryCount == 0 && !delivery.HasBCC {
		return RenderAMQP(delivery.Buffer, delivery.Message, nil)
	}
	overlay := make(fieldtable.Table, 0, 64).Append("BCC", fieldtable.VoidValue())
	if delivery.IsFromStream {
		overlay = overlay.Append("x-stream-offset", fieldtable.IntValue(delivery.StreamOffset))
	} else if delivery.DeliveryCount > 0 {
		overlay = overlay.Append("x-delivery-count", fieldtable.IntValue(delivery.DeliveryCount))
	}
	return RenderAMQP(delivery.Buffer, delivery.Message, overlay)
}
