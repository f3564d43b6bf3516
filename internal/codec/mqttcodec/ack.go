package mqttcodec

import "encoding/binary"

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP packet.
type Ack struct {
	Type       Type
	Code       ReasonCode
	PacketID   uint16
	Properties Properties
}

// Decode parses a packet of any of the four types.
func (a *Ack) Decode(v Version, h Header, body []byte) error {
	a.Type = h.Type
	a.Code = Success
	a.Properties = nil
	// Nearly every acknowledgement is a bare packet identifier.
	if len(body) == 2 && h.Flags == h.Type.fixedFlags() {
		a.PacketID = binary.BigEndian.Uint16(body)
		if a.PacketID != 0 {
			return nil
		}
	}
	var r reader
	r.beginBody(v, h, body)
	a.PacketID = r.readPacketID()
	a.Code, a.Properties = r.readReasonAndProperties(v, h.Type)
	return r.finishBody(h.Type)
}

// Append appends the packet to dst, in its shortest form.
func (a *Ack) Append(dst []byte, v Version) []byte {
	dst = append(dst, a.Type.firstByte(), 2, byte(a.PacketID>>8), byte(a.PacketID))
	if v != V5 || a.Code == Success && len(a.Properties) == 0 {
		return dst
	}
	return writeLength(appendReasonAndProperties(dst, a.Code, a.Properties), len(dst)-2)
}

// readReasonAndProperties reads the reason code and properties that may end an MQTT 5 packet.
func (r *reader) readReasonAndProperties(v Version, t Type) (code ReasonCode, properties Properties) {
	if v == V5 && r.hasMore() {
		code = r.readReasonCode(t)
		if r.hasMore() || t == AUTH {
			properties = r.readProperties(v, t)
		}
	}
	return code, properties
}

// appendReasonAndProperties omits a success code and empty properties, which are the
// receiver's defaults.
func appendReasonAndProperties(dst []byte, code ReasonCode, properties Properties) []byte {
	switch {
	case len(properties) > 0:
		return properties.append(append(dst, byte(code)), V5)
	case code != Success:
		return append(dst, byte(code))
	}
	return dst
}
