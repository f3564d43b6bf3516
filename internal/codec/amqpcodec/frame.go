// Package amqpcodec is the AMQP 0-9-1 codec, with RabbitMQ's extensions and errata,
// for both ends of a connection.
//
// It works on byte slices and does no I/O. Decoding is in place: every []byte,
// [fieldtable.Table] and [fieldtable.Value] that it returns points into the input, while strings are
// copies. Encoding appends whole frames to a slice.
//
// [DecodeMethod] and [AppendMethod] handle any method. The methods that go with
// every message (basic.publish, deliver, ack, nack and reject) also have Decode
// and Append of their own, which like the content functions allocate nothing.
//
// Every error that decoding returns is an [*Error].
package amqpcodec

import "encoding/binary"

// ProtocolHeader is what a client sends first, and what a server sends in response to any other header.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

const (
	// HeaderSize is the length of a frame's type, channel and payload size.
	HeaderSize = 7
	// Overhead is what a frame adds to its payload. It counts towards frame_max.
	Overhead = HeaderSize + 1
	// MinFrameMax is the smallest frame_max that peers may agree on, and the limit until they have.
	MinFrameMax = 4096

	frameEnd = 0xCE
)

// Type says what a frame's payload is.
type Type uint8

// The frame types. The specification's text gives a heartbeat 4; its XML, and every peer, 8.
const (
	TypeMethod    Type = 1
	TypeHeader    Type = 2
	TypeBody      Type = 3
	TypeHeartbeat Type = 8
)

// Frame is one frame, with its payload not yet decoded.
type Frame struct {
	Type    Type
	Channel uint16
	Payload []byte
}

// Parse reads the frame at the start of buf and returns its size on the wire.
//
// A size above len(buf) means that the frame is incomplete: call again with at
// least that many bytes. The size is exact once [HeaderSize] bytes are there,
// and a frame larger than frameMax, which must be positive, is rejected at that point.
func Parse(buf []byte, frameMax int) (f Frame, size int, err error) {
	if len(buf) < HeaderSize {
		return Frame{}, Overhead, nil
	}
	kind := Type(buf[0])
	if kind-TypeMethod > TypeBody-TypeMethod && kind != TypeHeartbeat {
		return Frame{}, 0, Errorf(FrameError, "unknown frame type %d", kind)
	}
	declaredSize := int64(binary.BigEndian.Uint32(buf[3:])) + Overhead
	if declaredSize > int64(frameMax) {
		return Frame{}, 0, Errorf(FrameError, "frame of %d bytes is larger than frame_max %d", declaredSize, frameMax)
	}
	size = int(declaredSize)
	if size > len(buf) {
		return Frame{}, size, nil
	}
	if buf[size-1] != frameEnd {
		return Frame{}, 0, Errorf(FrameError, "frame ends in 0x%02X, not 0xCE", buf[size-1])
	}
	return Frame{kind, binary.BigEndian.Uint16(buf[1:]), buf[HeaderSize : size-1 : size-1]}, size, nil
}

// AppendHeartbeat appends a heartbeat frame.
func AppendHeartbeat(dst []byte) []byte {
	return append(appendFrameHeader(dst, TypeHeartbeat, 0, 0), frameEnd)
}

func appendFrameHeader(dst []byte, kind Type, channel uint16, payloadSize int) []byte {
	return append(dst, byte(kind), byte(channel>>8), byte(channel),
		byte(payloadSize>>24), byte(payloadSize>>16), byte(payloadSize>>8), byte(payloadSize))
}

// endFrame completes the frame that begins at dst[start], whose size was not known then.
func endFrame(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start+3:], uint32(len(dst)-start-HeaderSize))
	return append(dst, frameEnd)
}
