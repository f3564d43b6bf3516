package mqttclient

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

var errDeliveriesSkipped = errors.New("reconnecting to get the messages that exceeded the receive buffer")

// packetIDBits is the width of the packet id in the low bits of a Delivery.Tag. The
// high bits number the QoS 1 deliveries of a connection from zero.
const packetIDBits = 16

// handlePublish queues a delivery for Host.Receive.
//
// PUBACKs arrive on the same connection, so the reader must not wait for a stalled
// queue. It then drops QoS 0, and skips QoS 1 unacknowledged from there on. The
// connection ends once the queue is empty, and the upstream resends what was skipped.
func (c *connection) handlePublish(header mqttcodec.Header, body []byte) error {
	var publish mqttcodec.Publish
	decodeErr := decodePublish(&publish, header, body)
	switch {
	case c.queue == nil:
		return errors.New("the upstream sent a PUBLISH without a subscription")
	case publish.QoS > 1:
		return fmt.Errorf("the upstream sent QoS %d on a subscription of QoS 1", publish.QoS)
	case publish.QoS == 1 && publish.PacketID == 0:
		return fmt.Errorf("cannot decode the upstream's PUBLISH: %w", decodeErr)
	}
	if c.isSkipping || !c.queue.WaitForCapacity(c.host.IsReceiveStalled) {
		if publish.QoS == 0 {
			c.host.CountDrops(monitor.DropOverload, 1)
		} else if !c.isSkipping {
			c.isSkipping = true
			c.queue.Close()
		}
		return nil
	}
	delivery := &upstream.Delivery{Err: decodeErr, Message: message.Message{
		Arrived: c.config.Now(), QoS: publish.QoS, Retain: publish.Retain,
		Topic: publish.Topic, Properties: publish.Properties, Payload: publish.Payload,
	}}
	if publish.HasMessageExpiry {
		delivery.Message.SetTTL(time.Duration(publish.MessageExpiry) * time.Second)
	}
	if publish.QoS == 1 {
		delivery.Tag = c.receivedCount<<packetIDBits | uint64(publish.PacketID)
		c.receivedCount++
	}
	c.queue.Push(delivery)
	return nil
}

// decodePublish omits invalid properties instead of failing. An upstream that converts
// from another protocol can produce them, and would resend the packet indefinitely.
func decodePublish(publish *mqttcodec.Publish, header mqttcodec.Header, body []byte) error {
	strictErr := publish.Decode(mqttcodec.V5, header, body, nil)
	if strictErr == nil {
		return nil
	}
	// Read as MQTT 3.1.1, the payload starts with the property block.
	if err := publish.Decode(mqttcodec.V311, header, body, nil); err != nil {
		return err
	}
	blockSize, lengthSize := binary.Uvarint(publish.Payload)
	if lengthSize <= 0 || blockSize > uint64(len(publish.Payload)-lengthSize) {
		return strictErr
	}
	block := mqttcodec.Properties(publish.Payload[lengthSize:][:blockSize])
	publish.Payload = publish.Payload[lengthSize+len(block):]
	publish.MessageExpiry, publish.HasMessageExpiry = block.Uint(mqttcodec.MessageExpiryInterval)
	if format, ok := block.Uint(mqttcodec.PayloadFormatIndicator); ok {
		publish.Properties.AddUint(mqttcodec.PayloadFormatIndicator, format)
	}
	for _, id := range [...]mqttcodec.PropertyID{mqttcodec.ContentType, mqttcodec.ResponseTopic, mqttcodec.CorrelationData} {
		if value, ok := block.Bytes(id); ok {
			publish.Properties.AddBytes(id, value)
		}
	}
	for p := range block.All() {
		if p.ID == mqttcodec.UserProperty {
			publish.Properties.AddUser(p.Name, p.Value)
		}
	}
	return nil
}

// ackSequencer restores the order of arrival, in which PUBACKs must be sent [MQTT-4.6.0-2].
type ackSequencer struct {
	nextSequence uint64
	settled      map[uint64]mqttcodec.Ack // by sequence number
}

func (c *connection) settleDeliveries(deliveries []*upstream.Delivery) {
	acks := &c.acks
	if acks.settled == nil {
		acks.settled = map[uint64]mqttcodec.Ack{}
	}
	for _, delivery := range deliveries {
		if delivery.Tag == 0 {
			continue
		}
		puback := mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: uint16(delivery.Tag)}
		if delivery.IsRejected {
			puback.Code = mqttcodec.ImplementationSpecificError // RabbitMQ dead-letters it
		}
		acks.settled[delivery.Tag>>packetIDBits] = puback
	}
	for puback, ok := acks.settled[acks.nextSequence]; ok; puback, ok = acks.settled[acks.nextSequence] {
		c.writePacket(&puback)
		delete(acks.settled, acks.nextSequence)
		acks.nextSequence++
	}
}
