package mqttcodec

// Ping is a PINGREQ or PINGRESP packet.
type Ping struct {
	Type Type
}

// Decode parses a packet of either type.
func (p *Ping) Decode(v Version, h Header, body []byte) error {
	p.Type = h.Type
	var r reader
	r.beginBody(v, h, body)
	return r.finishBody(h.Type)
}

// Append appends the packet, which is alike in all versions, to dst.
func (p *Ping) Append(dst []byte, _ Version) []byte {
	return append(dst, p.Type.firstByte(), 0)
}

// Disconnect is a DISCONNECT packet. In MQTT 3 only a client may send one.
type Disconnect struct {
	Code       ReasonCode
	Properties Properties
}

// Decode parses a DISCONNECT.
func (d *Disconnect) Decode(v Version, h Header, body []byte) error {
	var r reader
	r.beginBody(v, h, body)
	d.Code, d.Properties = r.readReasonAndProperties(v, DISCONNECT)
	return r.finishBody(DISCONNECT)
}

// Append appends the packet to dst, in its shortest form.
func (d *Disconnect) Append(dst []byte, v Version) []byte {
	dst, body := beginPacket(dst, DISCONNECT)
	if v == V5 {
		dst = appendReasonAndProperties(dst, d.Code, d.Properties)
	}
	return writeLength(dst, body)
}

// Auth is an AUTH packet, which only MQTT 5 has.
type Auth struct {
	Code       ReasonCode
	Properties Properties
}

// Decode parses an AUTH.
func (a *Auth) Decode(v Version, h Header, body []byte) error {
	if v != V5 {
		return newMalformedError("packet type 15 is reserved before MQTT 5")
	}
	var r reader
	r.beginBody(v, h, body)
	a.Code, a.Properties = r.readReasonAndProperties(v, AUTH)
	return r.finishBody(AUTH)
}

// Append appends the packet to dst, or nothing before MQTT 5.
func (a *Auth) Append(dst []byte, v Version) []byte {
	if v != V5 {
		return dst
	}
	dst, body := beginPacket(dst, AUTH)
	return writeLength(appendReasonAndProperties(dst, a.Code, a.Properties), body)
}
