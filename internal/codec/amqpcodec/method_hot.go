package amqpcodec

import (
	"encoding/binary"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// hotPathMethod is a method that accompanies every message. It has its own Decode and
// Append, which do not allocate, and its fields method is empty.
type hotPathMethod interface {
	Decode(payload []byte) error
	Append(dst []byte, channel uint16) []byte
}

func (*BasicPublish) fields(*fieldCodec) {}
func (*BasicDeliver) fields(*fieldCodec) {}
func (*BasicAck) fields(*fieldCodec)     {}
func (*BasicReject) fields(*fieldCodec)  {}
func (*BasicNack) fields(*fieldCodec)    {}

// BasicPublish sends a message to an exchange. Content follows.
type BasicPublish struct {
	Exchange, RoutingKey []byte
	Mandatory, Immediate bool
}

// Decode reads the payload of a frame whose method id is [IDBasicPublish].
func (m *BasicPublish) Decode(payload []byte) error {
	const ticketEnd = methodIDSize + 2
	exchange, rest, _ := fieldtable.CutShortString(payload[min(ticketEnd, len(payload)):])
	key, rest, _ := fieldtable.CutShortString(rest)
	if len(rest) != 1 { // a failed CutShortString returns an empty remainder
		return newArgumentSizeError(IDBasicPublish)
	}
	m.Exchange, m.RoutingKey = exchange, key
	m.Mandatory, m.Immediate = rest[0]&1 != 0, rest[0]&2 != 0
	return nil
}

// Append appends the method as one frame.
func (m *BasicPublish) Append(dst []byte, channel uint16) []byte {
	b := append(beginMethod(dst, channel, IDBasicPublish), 0, 0)
	b = fieldtable.AppendShortString(b, m.Exchange)
	b = fieldtable.AppendShortString(b, m.RoutingKey)
	return endFrame(append(b, packBits(m.Mandatory, m.Immediate)), len(dst))
}

// BasicDeliver delivers a message to a consumer. Content follows.
type BasicDeliver struct {
	ConsumerTag          []byte
	DeliveryTag          uint64
	Redelivered          bool
	Exchange, RoutingKey []byte
}

// Decode reads the payload of a frame whose method id is [IDBasicDeliver].
func (m *BasicDeliver) Decode(payload []byte) error {
	consumer, fixed, _ := fieldtable.CutShortString(payload[min(methodIDSize, len(payload)):])
	if len(fixed) < 9 {
		return newArgumentSizeError(IDBasicDeliver)
	}
	exchange, rest, _ := fieldtable.CutShortString(fixed[9:])
	key, rest, ok := fieldtable.CutShortString(rest)
	if !ok || len(rest) > 0 {
		return newArgumentSizeError(IDBasicDeliver)
	}
	m.ConsumerTag = consumer
	m.Exchange = exchange
	m.RoutingKey = key
	m.DeliveryTag, m.Redelivered = binary.BigEndian.Uint64(fixed), fixed[8]&1 != 0
	return nil
}

// Append appends the method as one frame.
func (m *BasicDeliver) Append(dst []byte, channel uint16) []byte {
	b := fieldtable.AppendShortString(beginMethod(dst, channel, IDBasicDeliver), m.ConsumerTag)
	b = append(binary.BigEndian.AppendUint64(b, m.DeliveryTag), packBits(m.Redelivered, false))
	b = fieldtable.AppendShortString(b, m.Exchange)
	return endFrame(fieldtable.AppendShortString(b, m.RoutingKey), len(dst))
}

// BasicAck acknowledges a delivery, or confirms a publish. With Multiple it covers all earlier ones too.
type BasicAck struct {
	DeliveryTag uint64
	Multiple    bool
}

// Decode reads the payload of a frame whose method id is [IDBasicAck].
func (m *BasicAck) Decode(payload []byte) (err error) {
	m.DeliveryTag, m.Multiple, _, err = decodeSettlement(payload, IDBasicAck)
	return err
}

// Append appends the method as one frame.
func (m *BasicAck) Append(dst []byte, channel uint16) []byte {
	return appendSettlement(dst, channel, IDBasicAck, m.DeliveryTag, packBits(m.Multiple, false))
}

// BasicReject refuses one delivery.
type BasicReject struct {
	DeliveryTag uint64
	Requeue     bool
}

// Decode reads the payload of a frame whose method id is [IDBasicReject].
func (m *BasicReject) Decode(payload []byte) (err error) {
	m.DeliveryTag, m.Requeue, _, err = decodeSettlement(payload, IDBasicReject)
	return err
}

// Append appends the method as one frame.
func (m *BasicReject) Append(dst []byte, channel uint16) []byte {
	return appendSettlement(dst, channel, IDBasicReject, m.DeliveryTag, packBits(m.Requeue, false))
}

// BasicNack refuses a delivery or a publish. With Multiple it covers all earlier ones too.
type BasicNack struct {
	DeliveryTag       uint64
	Multiple, Requeue bool
}

// Decode reads the payload of a frame whose method id is [IDBasicNack].
func (m *BasicNack) Decode(payload []byte) (err error) {
	m.DeliveryTag, m.Multiple, m.Requeue, err = decodeSettlement(payload, IDBasicNack)
	return err
}

// Append appends the method as one frame.
func (m *BasicNack) Append(dst []byte, channel uint16) []byte {
	return appendSettlement(dst, channel, IDBasicNack, m.DeliveryTag, packBits(m.Multiple, m.Requeue))
}

// settlementSize is the payload of an ack, nack or reject: the id, a delivery tag and an octet of bits.
const settlementSize = methodIDSize + 8 + 1

func decodeSettlement(payload []byte, id MethodID) (tag uint64, first, second bool, err error) {
	if len(payload) != settlementSize {
		return 0, false, false, newArgumentSizeError(id)
	}
	bits := payload[settlementSize-1]
	return binary.BigEndian.Uint64(payload[methodIDSize:]), bits&1 != 0, bits&2 != 0, nil
}

func appendSettlement(dst []byte, channel uint16, id MethodID, tag uint64, bits byte) []byte {
	dst = appendFrameHeader(dst, TypeMethod, channel, settlementSize)
	dst = binary.BigEndian.AppendUint32(dst, uint32(id))
	return append(binary.BigEndian.AppendUint64(dst, tag), bits, frameEnd)
}
