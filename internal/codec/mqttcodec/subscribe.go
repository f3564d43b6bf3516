package mqttcodec

// RetainHandling says when a subscription is sent the retained messages.
type RetainHandling byte

// The values of section 3.8.3.1.
const (
	SendRetained RetainHandling = iota
	SendRetainedIfNew
	DoNotSendRetained
)

// The subscription options of section 3.8.3.1.
const (
	optionQoS               = 0x03
	optionNoLocal           = 0x04
	optionRetainAsPublished = 0x08
	optionReserved          = 0xC0

	retainHandlingShift = 4
)

// Subscription is one entry of a SUBSCRIBE. MQTT 3 has only Filter and QoS.
type Subscription struct {
	Filter            []byte // with its "$share/group/" prefix, if any
	QoS               byte
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    RetainHandling
}

// Subscribe is a SUBSCRIBE packet.
type Subscribe struct {
	PacketID      uint16
	Properties    Properties
	Subscriptions []Subscription // Decode reuses the slice
}

// Decode parses a SUBSCRIBE.
func (s *Subscribe) Decode(v Version, h Header, body []byte) error {
	var r reader
	r.beginBody(v, h, body)
	s.PacketID, s.Properties = r.readPacketID(), r.readProperties(v, SUBSCRIBE)
	if !r.hasMore() {
		r.fail(newProtocolError("SUBSCRIBE has no topic filter [MQTT-3.8.3-2]"))
	}
	for s.Subscriptions = s.Subscriptions[:0]; r.hasMore(); {
		s.Subscriptions = append(s.Subscriptions, r.readSubscription(v))
	}
	return r.err
}

func (r *reader) readSubscription(v Version) Subscription {
	filter, shared := r.readTopicFilter(v)
	options := r.readByte("subscription options")
	s := Subscription{
		Filter:            filter,
		QoS:               options & optionQoS,
		NoLocal:           options&optionNoLocal != 0,
		RetainAsPublished: options&optionRetainAsPublished != 0,
		RetainHandling:    RetainHandling(options >> retainHandlingShift),
	}
	switch {
	case v != V5 && options > 2:
		r.fail(newMalformedError("requested QoS is not 0, 1 or 2 (3.1.1 [MQTT-3-8.3-4])"))
	case options&optionReserved != 0:
		r.fail(newMalformedError("reserved subscription options are set [MQTT-3.8.3-5]"))
	case s.QoS == 3:
		r.fail(newProtocolError("maximum QoS of a subscription is 3"))
	case s.RetainHandling > DoNotSendRetained:
		r.fail(newProtocolError("retain handling is 3"))
	case shared && s.NoLocal:
		r.fail(newProtocolError("no local is set on a shared subscription [MQTT-3.8.3-4]"))
	}
	return s
}

func (r *reader) readTopicFilter(v Version) (filter []byte, shared bool) {
	filter = r.readBytes("topic filter")
	r.fail(CheckTopicFilter(filter))
	if v != V5 {
		return filter, false
	}
	group, _, err := SplitShared(filter)
	r.fail(err)
	return filter, group != nil
}

// beginRequest starts a packet with an identifier followed by properties.
func beginRequest(dst []byte, v Version, t Type, id uint16, properties Properties) (out []byte, body int) {
	dst, body = beginPacket(dst, t)
	return properties.append(appendUint16(dst, id), v), body
}

// Append appends the packet to dst.
func (s *Subscribe) Append(dst []byte, v Version) []byte {
	dst, body := beginRequest(dst, v, SUBSCRIBE, s.PacketID, s.Properties)
	for _, sub := range s.Subscriptions {
		options := sub.QoS
		if v == V5 {
			options |= maskIf(sub.NoLocal, optionNoLocal) | maskIf(sub.RetainAsPublished, optionRetainAsPublished) |
				byte(sub.RetainHandling)<<retainHandlingShift
		}
		dst = append(appendBytes(dst, sub.Filter), options)
	}
	return writeLength(dst, body)
}

// Unsubscribe is an UNSUBSCRIBE packet.
type Unsubscribe struct {
	PacketID   uint16
	Properties Properties
	Filters    [][]byte // Decode reuses the slice
}

// Decode parses an UNSUBSCRIBE.
func (u *Unsubscribe) Decode(v Version, h Header, body []byte) error {
	var r reader
	r.beginBody(v, h, body)
	u.PacketID, u.Properties = r.readPacketID(), r.readProperties(v, UNSUBSCRIBE)
	if !r.hasMore() {
		r.fail(newProtocolError("UNSUBSCRIBE has no topic filter [MQTT-3.10.3-2]"))
	}
	for u.Filters = u.Filters[:0]; r.hasMore(); {
		filter, _ := r.readTopicFilter(v)
		u.Filters = append(u.Filters, filter)
	}
	return r.err
}

// Append appends the packet to dst.
func (u *Unsubscribe) Append(dst []byte, v Version) []byte {
	dst, body := beginRequest(dst, v, UNSUBSCRIBE, u.PacketID, u.Properties)
	for _, filter := range u.Filters {
		dst = appendBytes(dst, filter)
	}
	return writeLength(dst, body)
}

// Suback is a SUBACK packet.
type Suback struct {
	PacketID   uint16
	Properties Properties
	Codes      []ReasonCode // one per filter; Decode reuses the slice
}

// Decode parses a SUBACK.
func (s *Suback) Decode(v Version, h Header, body []byte) error {
	var r reader
	r.beginBody(v, h, body)
	s.PacketID = r.readPacketID()
	s.Properties = r.readProperties(v, h.Type)
	s.Codes = s.Codes[:0]
	if v != V5 && h.Type == UNSUBACK {
		return r.finishBody(UNSUBACK)
	}
	if !r.hasMore() {
		r.fail(newProtocolError("%v has no reason code", h.Type))
	}
	for r.hasMore() {
		code := r.readReasonCode(h.Type)
		if v != V5 && code > UnspecifiedError {
			r.fail(newProtocolError("SUBACK return code 0x%02X is reserved (3.1.1 [MQTT-3.9.3-2])", byte(code)))
		}
		s.Codes = append(s.Codes, code)
	}
	return r.err
}

// Append appends the packet to dst. Before MQTT 5 every failure is sent as
// 0x80: 3.1 defines no such code, but its clients know that of 3.1.1.
func (s *Suback) Append(dst []byte, v Version) []byte { return s.append(dst, v, SUBACK) }

func (s *Suback) append(dst []byte, v Version, t Type) []byte {
	dst, body := beginRequest(dst, v, t, s.PacketID, s.Properties)
	for _, code := range s.Codes {
		if v == V5 {
			dst = append(dst, byte(code))
		} else if t == SUBACK {
			dst = append(dst, byte(min(code, UnspecifiedError)))
		}
	}
	return writeLength(dst, body)
}

// Unsuback is an UNSUBACK packet. Before MQTT 5 it has no Codes.
type Unsuback Suback

// Decode parses an UNSUBACK.
func (u *Unsuback) Decode(v Version, h Header, body []byte) error {
	return (*Suback)(u).Decode(v, h, body)
}

// Append appends the packet to dst.
func (u *Unsuback) Append(dst []byte, v Version) []byte {
	return (*Suback)(u).append(dst, v, UNSUBACK)
}
