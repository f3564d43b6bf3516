package mqttcodec

// Connect is a CONNECT packet.
type Connect struct {
	Version    Version
	CleanStart bool   // Clean Session in MQTT 3
	KeepAlive  uint16 // in seconds
	Properties Properties
	ClientID   []byte
	Will       Will
	Username   []byte
	Password   []byte

	HasWill, HasUsername, HasPassword bool
}

// Will is the will message of a CONNECT.
type Will struct {
	Topic            []byte
	Payload          []byte
	Properties       Properties // end-to-end only, as in a Publish
	Delay            uint32     // in seconds
	MessageExpiry    uint32     // in seconds
	HasMessageExpiry bool
	QoS              byte
	Retain           bool
}

// The connect flags of section 3.1.2.3.
const (
	connectReserved   = 0x01
	connectCleanStart = 0x02
	connectWill       = 0x04
	connectWillQoS    = 0x18
	connectWillRetain = 0x20
	connectPassword   = 0x40
	connectUsername   = 0x80

	willQoSShift = 3
)

func (v Version) protocolName() string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// Decode parses a CONNECT; scratch serves the will as in [Publish.Decode].
//
// Even after an error c.Version is set if the packet named a supported one.
// If it is zero and the error's code is UnsupportedProtocolVersion, answer in
// the format of MQTT 3.1.1, which every client can read.
func (c *Connect) Decode(h Header, body []byte, scratch *[]byte) error {
	*c = Connect{}
	r := reader{rest: body}
	c.Version = r.readProtocol()
	if r.err != nil {
		return r.err
	}
	r.beginBody(c.Version, h, r.rest)
	flags := r.readByte("connect flags")
	r.fail(checkConnectFlags(c.Version, flags))
	c.CleanStart, c.HasWill = flags&connectCleanStart != 0, flags&connectWill != 0
	c.KeepAlive = r.readUint16("keep alive")
	c.Properties = r.readProperties(c.Version, CONNECT)
	c.ClientID = r.readString("client identifier")
	if c.HasWill {
		c.Will.decode(&r, c.Version, flags, scratch)
	}
	// In MQTT 3.1 the remaining length takes precedence over these two flags.
	c.HasUsername = flags&connectUsername != 0 && (c.Version != V31 || r.hasMore())
	if c.HasUsername {
		c.Username = r.readString("user name")
	}
	c.HasPassword = flags&connectPassword != 0 && (c.Version != V31 || r.hasMore())
	if c.HasPassword {
		c.Password = r.readBytes("password")
	}
	switch err := r.finishBody(CONNECT); {
	case err != nil || len(c.ClientID) > 0:
		return err
	case c.Version == V31:
		return newError(ClientIdentifierNotValid, "MQTT 3.1 needs a client identifier")
	case c.Version == V311 && !c.CleanStart:
		return newError(ClientIdentifierNotValid, "a persistent session needs a client identifier (3.1.1 [MQTT-3.1.3-8])")
	}
	return nil
}

// readProtocol reads the protocol name and level.
func (r *reader) readProtocol() Version {
	name, v := r.readBytes("protocol name"), Version(r.readByte("protocol level"))
	switch {
	case string(name) != V5.protocolName() && string(name) != V31.protocolName():
		r.fail(newMalformedError("protocol name is neither MQTT nor MQIsdp [MQTT-3.1.2-1]"))
	case v < V31 || v > V5 || string(name) != v.protocolName():
		r.fail(newError(UnsupportedProtocolVersion, "protocol level %d is not supported under this protocol name [MQTT-3.1.2-2]", byte(v)))
	default:
		return v
	}
	return 0
}

func checkConnectFlags(v Version, flags byte) error {
	// MQTT 3.1 ignores the other will flags when there is no will.
	noWill := flags&connectWill == 0 && v != V31
	switch {
	case flags&connectReserved != 0:
		return newMalformedError("reserved connect flag is set [MQTT-3.1.2-3]")
	case flags&connectWillQoS == connectWillQoS:
		return newMalformedError("will QoS is 3 [MQTT-3.1.2-12]")
	case noWill && flags&connectWillQoS != 0:
		return newMalformedError("will QoS is set without a will [MQTT-3.1.2-11]")
	case noWill && flags&connectWillRetain != 0:
		return newMalformedError("will retain is set without a will [MQTT-3.1.2-13]")
	case v != V5 && flags&(connectUsername|connectPassword) == connectPassword:
		return newMalformedError("password comes without a user name (3.1.1 [MQTT-3.1.2-22])")
	}
	return nil
}

func (w *Will) decode(r *reader, v Version, flags byte, scratch *[]byte) {
	w.QoS, w.Retain = flags&connectWillQoS>>willQoSShift, flags&connectWillRetain != 0
	if v == V5 {
		w.Properties = r.readMessageProperties(willType, scratch, func(id PropertyID, n uint32) {
			if id == WillDelayInterval {
				w.Delay = n
			} else {
				w.MessageExpiry, w.HasMessageExpiry = n, true
			}
		})
	}
	w.Topic = r.readBytes("will topic")
	r.fail(checkTopicName(w.Topic, "will topic"))
	r.fail(CheckText(w.Topic, "will topic"))
	r.fail(w.Properties.CheckText())
	w.Payload = r.readBytes("will payload")
}

// Append appends the packet to dst, in the format of c.Version.
func (c *Connect) Append(dst []byte) []byte {
	flags := maskIf(c.CleanStart, connectCleanStart) | maskIf(c.HasUsername, connectUsername) | maskIf(c.HasPassword, connectPassword)
	if c.HasWill {
		flags |= connectWill | c.Will.QoS<<willQoSShift | maskIf(c.Will.Retain, connectWillRetain)
	}
	dst, body := beginPacket(dst, CONNECT)
	dst = appendBytes(dst, []byte(c.Version.protocolName()))
	dst = appendUint16(append(dst, byte(c.Version), flags), c.KeepAlive)
	dst = appendBytes(c.Properties.append(dst, c.Version), c.ClientID)
	if c.HasWill {
		dst = c.Will.append(dst, c.Version)
	}
	if c.HasUsername {
		dst = appendBytes(dst, c.Username)
	}
	if c.HasPassword {
		dst = appendBytes(dst, c.Password)
	}
	return writeLength(dst, body)
}

func (w *Will) append(dst []byte, v Version) []byte {
	if v == V5 {
		dst = append(dst, 0)
		block := len(dst)
		if w.Delay != 0 {
			dst = appendUintProperty(dst, WillDelayInterval, w.Delay)
		}
		if w.HasMessageExpiry {
			dst = appendUintProperty(dst, MessageExpiryInterval, w.MessageExpiry)
		}
		dst = writeLength(append(dst, w.Properties...), block)
	}
	return appendBytes(appendBytes(dst, w.Topic), w.Payload)
}

// Connack is a CONNACK packet.
type Connack struct {
	SessionPresent bool // MQTT 3.1 cannot say
	Code           ReasonCode
	Properties     Properties
}

// Decode parses a CONNACK.
func (c *Connack) Decode(v Version, h Header, body []byte) error {
	var r reader
	r.beginBody(v, h, body)
	flags := r.readByte("connect acknowledge flags")
	if v == V31 {
		flags = 0 // the byte is unused
	}
	if flags > 1 {
		r.fail(newMalformedError("reserved connect acknowledge flags are set [MQTT-3.2.2-1]"))
	}
	*c = Connack{SessionPresent: flags == 1}
	if v == V5 {
		c.Code = r.readReasonCode(CONNACK)
	} else if code := r.readByte("return code"); int(code) < len(returnCodes) {
		c.Code = returnCodes[code]
	} else {
		r.fail(newProtocolError("CONNACK return code %d is reserved", code))
	}
	if c.SessionPresent && c.Code != Success {
		r.fail(newProtocolError("a refusal has session present set [MQTT-3.2.2-6]"))
	}
	c.Properties = r.readProperties(v, CONNACK)
	return r.finishBody(CONNACK)
}

// Append appends the packet to dst. Before MQTT 5 it sends c.Code.ReturnCode.
func (c *Connack) Append(dst []byte, v Version) []byte {
	code := byte(c.Code)
	if v != V5 {
		code, _ = c.Code.ReturnCode()
	}
	dst, body := beginPacket(dst, CONNACK)
	dst = append(dst, maskIf(c.SessionPresent && v != V31, 1), code)
	return writeLength(c.Properties.append(dst, v), body)
}
