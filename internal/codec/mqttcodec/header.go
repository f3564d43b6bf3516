// Package mqttcodec encodes and decodes the control packets of MQTT 3.1, 3.1.1
// and 5.0, in both directions, over byte slices.
//
// [ReadHeader] frames a packet. The Decode method of the struct for its type
// then checks the body and overwrites the struct with views into it, valid as
// long as the body is. Decode applies every rule that one packet can break on
// its own, and fails with an [*Error]. Rules that depend on the direction or
// on the connection's state are the caller's.
//
// Append methods encode, leaving out what the version cannot express. They
// trust their input: strings and binary fields must fit in 65,535 bytes, and a
// packet in [MaxSize].
//
// Clause ids and section numbers are those of MQTT 5.0 unless marked otherwise.
package mqttcodec

import "fmt"

// Version is the protocol level that a CONNECT announces.
type Version byte

// The supported versions.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

// String returns the version as people write it, such as "3.1.1".
func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5.0"
	}
	return "unknown"
}

// Type is a control packet type.
type Type byte

// The control packet types.
const (
	CONNECT Type = iota + 1
	CONNACK
	PUBLISH
	PUBACK
	PUBREC
	PUBREL
	PUBCOMP
	SUBSCRIBE
	SUBACK
	UNSUBSCRIBE
	UNSUBACK
	PINGREQ
	PINGRESP
	DISCONNECT
	AUTH
)

var typeNames = [...]string{
	"", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP", "SUBSCRIBE",
	"SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

// String returns the specification's name for the type.
func (t Type) String() string {
	if t < CONNECT || t > AUTH {
		return fmt.Sprintf("packet type %d", byte(t))
	}
	return typeNames[t]
}

// fixedFlags are the header flags that any type but PUBLISH must have.
func (t Type) fixedFlags() byte {
	if t == PUBREL || t == SUBSCRIBE || t == UNSUBSCRIBE {
		return 0b0010
	}
	return 0
}

func (t Type) firstByte() byte { return byte(t)<<4 | t.fixedFlags() }

// MaxSize is the size of the largest packet that MQTT can frame.
const MaxSize = 5 + maxVarint

const (
	flagRetain = 0b0001
	flagDup    = 0b1000
)

// Header is the fixed header of a packet.
type Header struct {
	Type      Type
	Flags     byte
	Len       uint8 // of the fixed header itself, 2 to 5
	Remaining int   // length of the body
}

// Size returns the length of the whole packet.
func (h Header) Size() int { return int(h.Len) + h.Remaining }

// Body returns the body of the packet at the start of buf, which must hold at
// least h.Size() bytes.
func (h Header) Body(buf []byte) []byte { return buf[h.Len:h.Size():h.Size()] }

// ReadHeader parses the fixed header at the start of buf. It returns false and
// no error if the header is not all there yet. The body need not have arrived:
// the packet is complete once buf holds h.Size() bytes.
func ReadHeader(buf []byte) (h Header, ok bool, err error) {
	if len(buf) < 2 {
		return Header{}, false, nil
	}
	if buf[0]>>4 == 0 {
		return Header{}, false, newMalformedError("packet type 0 is reserved")
	}
	remaining, n := uint32(buf[1]), 1
	if remaining >= 0x80 {
		remaining, n, err = readVarint(buf[1:])
		if n == 0 {
			return Header{}, false, err
		}
	}
	return Header{Type: Type(buf[0] >> 4), Flags: buf[0] & 0xF, Len: uint8(1 + n), Remaining: int(remaining)}, true, nil
}

// beginBody checks the header flags of any packet but PUBLISH, and starts reading
// body.
func (r *reader) beginBody(v Version, h Header, body []byte) {
	r.rest = body
	expected := h.Type.fixedFlags()
	// MQTT 3.1 sets DUP when it resends PUBREL, SUBSCRIBE or UNSUBSCRIBE.
	if h.Flags != expected && (v != V31 || expected == 0 || h.Flags != expected|flagDup) {
		r.fail(newMalformedError("%v has reserved flags %04b [MQTT-2.1.3-1]", h.Type, h.Flags))
	}
}

// beginPacket starts a packet of unknown length; writeLength fills the length in.
func beginPacket(dst []byte, t Type) (out []byte, body int) {
	return append(dst, t.firstByte(), 0), len(dst) + 2
}

// writeLength writes the length of dst[body:] before it, where one byte is free.
func writeLength(dst []byte, body int) []byte {
	n := len(dst) - body
	if extra := varintLen(n) - 1; extra > 0 {
		dst = append(dst, "\x00\x00\x00"[:extra]...)
		copy(dst[body+extra:], dst[body:])
	}
	appendVarint(dst[:body-1], n)
	return dst
}
