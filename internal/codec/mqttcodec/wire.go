package mqttcodec

import "encoding/binary"

const (
	maxVarint      = 1<<28 - 1
	maxStringBytes = 1<<16 - 1
)

// readVarint decodes a Variable Byte Integer of n bytes. n is zero if b ends
// too soon or on an error.
func readVarint(b []byte) (value uint32, n int, err error) {
	for i, c := range b {
		value |= uint32(c&0x7F) << (7 * i)
		switch {
		case c == 0 && i > 0:
			return 0, 0, newMalformedError("variable byte integer is longer than it need be [MQTT-1.5.5-1]")
		case c < 0x80:
			return value, i + 1, nil
		case i == 3:
			return 0, 0, newMalformedError("variable byte integer is longer than four bytes")
		}
	}
	return 0, 0, nil
}

func varintLen(n int) int {
	switch {
	case n < 1<<7:
		return 1
	case n < 1<<14:
		return 2
	case n < 1<<21:
		return 3
	}
	return 4
}

func appendVarint(dst []byte, n int) []byte {
	for ; n >= 0x80; n >>= 7 {
		dst = append(dst, byte(n)|0x80)
	}
	return append(dst, byte(n))
}

func appendUint16(dst []byte, n uint16) []byte { return binary.BigEndian.AppendUint16(dst, n) }

// appendBytes encodes a UTF-8 Encoded String or Binary Data.
func appendBytes(dst, b []byte) []byte {
	return append(appendUint16(dst, uint16(len(b))), b...)
}

// maskIf returns mask if set is true, or else zero.
func maskIf(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}

// A reader consumes the fields of a packet body. It keeps its first error and returns
// zero values from then on, so a decoder checks once, at the end. The field parameter
// of each method names the field in errors.
type reader struct {
	rest []byte
	err  error
}

// fail records err, unless that is nil or not the first.
func (r *reader) fail(err error) {
	if err != nil && r.err == nil {
		r.rest, r.err = nil, err
	}
}

func (r *reader) hasMore() bool { return len(r.rest) > 0 }

func (r *reader) readN(n int, field string) []byte {
	if n > len(r.rest) {
		r.fail(newTruncatedError(field))
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// readUint reads a big-endian integer of the given size.
func (r *reader) readUint(size int, field string) (n uint32) {
	for _, c := range r.readN(size, field) {
		n = n<<8 | uint32(c)
	}
	return n
}

func (r *reader) readUint16(field string) uint16 { return uint16(r.readUint(2, field)) }

func (r *reader) readByte(field string) byte {
	if len(r.rest) == 0 {
		r.fail(newTruncatedError(field))
		return 0
	}
	c := r.rest[0]
	r.rest = r.rest[1:]
	return c
}

// readBytes reads a UTF-8 Encoded String, unchecked, or Binary Data.
func (r *reader) readBytes(field string) []byte {
	if b := r.rest; len(b) >= 2 {
		if end := 2 + int(binary.BigEndian.Uint16(b)); end <= len(b) {
			r.rest = b[end:]
			return b[2:end:end]
		}
	}
	r.fail(newTruncatedError(field))
	return nil
}

func (r *reader) readVarint(field string) uint32 {
	value, n, err := readVarint(r.rest)
	if n == 0 && err == nil {
		err = newTruncatedError(field)
	}
	r.rest = r.rest[n:]
	r.fail(err)
	return value
}

func (r *reader) readString(field string) []byte {
	s := r.readBytes(field)
	r.fail(checkString(s, field))
	return s
}

func (r *reader) readPacketID() uint16 {
	id := r.readUint16("packet identifier")
	if id == 0 {
		r.fail(newZeroPacketIDError())
	}
	return id
}

// finishBody returns the first error, or an error if the body has trailing bytes.
func (r *reader) finishBody(t Type) error {
	if r.hasMore() {
		return newMalformedError("%v has %d trailing bytes", t, len(r.rest))
	}
	return r.err
}

func newTruncatedError(field string) error { return newMalformedError("%s is cut short", field) }

func newZeroPacketIDError() error { return newProtocolError("packet identifier is 0 [MQTT-2.2.1-3]") }
