package amqpcodec

import "encoding/binary"

// contentHeaderSize is what precedes the properties: class id, weight and body size.
const contentHeaderSize = 12

// NoProperties is the property block of a message that has none.
const NoProperties = "\x00\x00"

// DecodeContentHeader reads the payload of a header frame. It does not look into
// the property block: [Properties.Decode] does.
func DecodeContentHeader(payload []byte) (bodySize uint64, properties []byte, err error) {
	if len(payload) < contentHeaderSize+len(NoProperties) {
		return 0, nil, Errorf(FrameError, "content header of %d bytes is too short", len(payload))
	}
	if class := binary.BigEndian.Uint16(payload); class != classBasic {
		return 0, nil, Errorf(UnexpectedFrame, "content header of class %d, not basic", class)
	}
	return binary.BigEndian.Uint64(payload[4:]), payload[contentHeaderSize:], nil
}

// AppendContent appends a message's header frame and its body frames, none for
// an empty body. An empty property block stands for [NoProperties].
//
// frameMax must exceed [Overhead]. It bounds only the body frames, since the
// protocol cannot split a header.
func AppendContent(dst []byte, channel uint16, properties, body []byte, frameMax int) []byte {
	return AppendBody(AppendContentHeader(dst, channel, properties, len(body)), channel, body, frameMax)
}

// AppendContentHeader appends the first part of [AppendContent].
func AppendContentHeader(dst []byte, channel uint16, properties []byte, bodySize int) []byte {
	if len(properties) == 0 {
		properties = []byte(NoProperties)
	}
	dst = appendFrameHeader(dst, TypeHeader, channel, contentHeaderSize+len(properties))
	dst = binary.BigEndian.AppendUint64(append(dst, 0, classBasic, 0, 0), uint64(bodySize))
	return append(append(dst, properties...), frameEnd)
}

// AppendBody appends the frames for a body, or for the next piece of one.
func AppendBody(dst []byte, channel uint16, body []byte, frameMax int) []byte {
	for len(body) > 0 {
		n := min(len(body), frameMax-Overhead)
		dst = appendFrameHeader(dst, TypeBody, channel, n)
		dst = append(append(dst, body[:n]...), frameEnd)
		body = body[n:]
	}
	return dst
}

// ContentSize returns how many bytes [AppendContent] appends for a property block and a body of these sizes.
func ContentSize(propertiesSize, bodySize, frameMax int) int {
	size := Overhead + contentHeaderSize + max(propertiesSize, len(NoProperties))
	if bodySize > 0 {
		size += bodySize + Overhead*(1+(bodySize-1)/(frameMax-Overhead))
	}
	return size
}
