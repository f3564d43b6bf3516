package mqttcodec

import "encoding/binary"

// Publish is a PUBLISH packet.
type Publish struct {
	Topic   []byte // empty only with a TopicAlias
	Payload []byte
	// Properties holds the end-to-end properties, byte for byte: payload format
	// indicator, content type, response topic, correlation data and user
	// properties. The per-hop ones have fields of their own.
	Properties       Properties
	SubscriptionIDs  []uint32 // only from a server; Decode reuses the slice
	MessageExpiry    uint32   // in seconds
	HasMessageExpiry bool
	TopicAlias       uint16 // 0 for none
	PacketID         uint16 // 0 at QoS 0
	QoS              byte
	Dup, Retain      bool
}

// Decode parses a PUBLISH. Only if per-hop properties stand between end-to-end
// ones does it overwrite *scratch, growing it as needed, for p.Properties to
// view. With a nil scratch it allocates in that case.
//
// Decode does not apply [CheckText], since a client must not lose its connection
// over a message that its server accepted.
func (p *Publish) Decode(v Version, h Header, body []byte, scratch *[]byte) error {
	return p.decode(v, h, body, scratch, false)
}

// DecodeStrict is Decode, but also applies [CheckText] to the topic and the properties.
func (p *Publish) DecodeStrict(v Version, h Header, body []byte, scratch *[]byte) error {
	return p.decode(v, h, body, scratch, true)
}

func (p *Publish) decode(v Version, h Header, body []byte, scratch *[]byte, isStrict bool) error {
	p.QoS = h.Flags >> 1 & 3
	p.Dup = h.Flags&flagDup != 0
	p.Retain = h.Flags&flagRetain != 0
	p.Properties, p.SubscriptionIDs = nil, p.SubscriptionIDs[:0]
	p.MessageExpiry = 0
	p.HasMessageExpiry = false
	p.TopicAlias = 0
	p.PacketID = 0
	switch {
	case p.QoS == 3:
		return newMalformedError("PUBLISH has QoS 3 [MQTT-3.3.1-4]")
	case p.QoS == 0 && p.Dup:
		return newMalformedError("PUBLISH has DUP set at QoS 0 [MQTT-3.3.1-2]")
	case len(body) < 2:
		return newTruncatedError("topic name")
	}
	// This is the broker's hottest path, so it avoids the overhead of a reader.
	end := 2 + int(binary.BigEndian.Uint16(body))
	if end > len(body) {
		return newTruncatedError("topic name")
	}
	p.Topic, body = body[2:end:end], body[end:]
	if p.QoS > 0 {
		if len(body) < 2 {
			return newTruncatedError("packet identifier")
		}
		p.PacketID, body = binary.BigEndian.Uint16(body), body[2:]
		if p.PacketID == 0 {
			return newZeroPacketIDError()
		}
	}
	switch {
	case v != V5:
		p.Payload = body
	case len(body) > 0 && body[0] == 0:
		p.Payload = body[1:]
	default:
		r := reader{rest: body}
		p.Properties = r.readMessageProperties(PUBLISH, scratch, p.setPerHop)
		p.Payload = r.rest
		if r.err == nil && isStrict {
			r.err = p.Properties.CheckText()
		}
		if r.err != nil || len(p.Topic) == 0 && p.TopicAlias != 0 {
			return r.err
		}
	}
	if isStrict {
		return CheckTopicName(p.Topic)
	}
	return checkTopicName(p.Topic, "topic name")
}

func (p *Publish) setPerHop(id PropertyID, n uint32) {
	switch id {
	case MessageExpiryInterval:
		p.MessageExpiry, p.HasMessageExpiry = n, true
	case TopicAlias:
		p.TopicAlias = uint16(n)
	case SubscriptionIdentifier:
		p.SubscriptionIDs = append(p.SubscriptionIDs, n)
	}
}

// computeLengths returns the remaining length and the property length.
func (p *Publish) computeLengths(v Version) (remaining, properties int) {
	remaining = 2 + len(p.Topic) + len(p.Payload)
	if p.QoS > 0 {
		remaining += 2
	}
	if v != V5 {
		return remaining, 0
	}
	properties = len(p.Properties)
	if p.HasMessageExpiry {
		properties += 1 + 4
	}
	if p.TopicAlias != 0 {
		properties += 1 + 2
	}
	for _, id := range p.SubscriptionIDs {
		properties += 1 + varintLen(int(id))
	}
	return remaining + varintLen(properties) + properties, properties
}

// Size returns the number of bytes that Append adds, which is what Maximum
// Packet Size limits.
func (p *Publish) Size(v Version) int {
	remaining, _ := p.computeLengths(v)
	return 1 + varintLen(remaining) + remaining
}

// Append appends the packet to dst.
func (p *Publish) Append(dst []byte, v Version) []byte {
	return append(p.AppendHeaders(dst, v), p.Payload...)
}

// AppendHeaders appends all of the packet that precedes its payload.
func (p *Publish) AppendHeaders(dst []byte, v Version) []byte {
	remaining, properties := p.computeLengths(v)
	dst = append(dst, byte(PUBLISH)<<4|maskIf(p.Dup, flagDup)|p.QoS<<1|maskIf(p.Retain, flagRetain))
	dst = appendBytes(appendVarint(dst, remaining), p.Topic)
	if p.QoS > 0 {
		dst = appendUint16(dst, p.PacketID)
	}
	if v == V5 {
		dst = appendVarint(dst, properties)
	}
	if properties > 0 {
		if p.HasMessageExpiry {
			dst = appendUintProperty(dst, MessageExpiryInterval, p.MessageExpiry)
		}
		if p.TopicAlias != 0 {
			dst = appendUintProperty(dst, TopicAlias, uint32(p.TopicAlias))
		}
		for _, id := range p.SubscriptionIDs {
			dst = appendUintProperty(dst, SubscriptionIdentifier, id)
		}
		dst = append(dst, p.Properties...)
	}
	return dst
}
