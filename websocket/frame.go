package websocket

import "encoding/binary"

// The frame header, RFC 6455 section 5.2.
const (
	finalBit           = 0x80 // in the first byte
	controlBit         = 0x08
	opcodeBits         = 0x0f
	opcodeContinuation = 0
	opcodeText         = 1
	opcodeBinary       = 2

	maskBit    = 0x80 // in the second byte
	lengthBits = 0x7f
	length16   = 126
	length64   = 127

	maskSize          = 4
	maxHeaderSize     = 2 + 8 + maskSize
	maxControlPayload = 125
)

var emptyMessage = []byte{finalBit | opcodeBinary, maskBit, 0, 0, 0, 0}

// parseHeader returns the size of the frame header at the start of in, or zero while
// that is incomplete, and the payload length. gorilla validates the header later.
func parseHeader(in []byte) (size int, length uint64) {
	if len(in) < 2 {
		return 0, 0
	}
	var extended [8]byte
	width := 0
	length = uint64(in[1] & lengthBits)
	switch length {
	case length16:
		width = 2
	case length64:
		width = 8
	}
	size = 2 + width
	if in[1]&maskBit != 0 {
		size += maskSize
	}
	if len(in) < size {
		return 0, 0
	}
	if width > 0 {
		copy(extended[8-width:], in[2:])
		length = binary.BigEndian.Uint64(extended[:])
	}
	return size, length
}

// rewriteAsFinalFrame rewrites the first byte of a data frame so that the frame is a
// complete message. A frame whose opcode is invalid for the fragmentation state becomes
// a continuation frame, which gorilla rejects.
func rewriteAsFinalFrame(first byte, fragmented bool) byte {
	opcode := first & opcodeBits
	switch {
	case fragmented && opcode == opcodeContinuation:
		opcode = opcodeBinary
	case fragmented && (opcode == opcodeBinary || opcode == opcodeText):
		opcode = opcodeContinuation
	}
	return first&^opcodeBits | finalBit | opcode
}
