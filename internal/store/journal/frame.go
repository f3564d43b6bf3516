// Package journal is the store's append-only log: checksummed frames in segment
// files, group commit, and recovery after a crash.
//
// A record is one frame for each of its messages, followed by one frame of
// operations, which commits the record. The package does not interpret messages
// or operations. Directory owns the files, and Writer owns the bytes that are
// not durable yet.
package journal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/wrenmq/wrenmq/internal/varint"
)

// Position is a byte offset in the journal, counted from FirstPosition across all
// segments. No position is used twice. Zero means that there is nothing to wait for.
type Position uint64

// The bounds of a Position.
const (
	FirstPosition Position = 1
	MaxPosition   Position = math.MaxUint64
)

// FrameKind is stored in the top bits of a frame's length field.
type FrameKind uint32

// The frame kinds. The values are part of the data format.
const (
	// FrameOperations ends and commits a record.
	FrameOperations FrameKind = 0
	// FrameBatchHeader holds a BatchHeader.
	FrameBatchHeader FrameKind = 1 << 30
	// FrameMessage holds one message. Bit 30 is part of its length.
	FrameMessage FrameKind = 1 << 31
)

// FrameHeaderSize covers the checksum (4 bytes), the kind and body length (4),
// and a hash of the length (2).
const FrameHeaderSize = 10

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// ErrInvalidFrame means that the bytes at a position are not a complete frame.
	ErrInvalidFrame = errors.New("journal frame is truncated or fails its checksum")
)

// Frame is an encoded frame, including its header.
type Frame []byte

// Kind requires only the header to be present.
func (f Frame) Kind() FrameKind {
	field := FrameKind(binary.LittleEndian.Uint32(f[4:]))
	if field&FrameMessage != 0 {
		return FrameMessage
	}
	return field & FrameBatchHeader
}

// Body returns the bytes after the header.
func (f Frame) Body() []byte { return f[FrameHeaderSize:] }

// decodeLength returns the frame length that the header declares.
func (f Frame) decodeLength() int64 {
	return FrameHeaderSize + int64(binary.LittleEndian.Uint32(f[4:])&^uint32(f.Kind()))
}

// Operations returns a reader of the operations in a FrameOperations.
func (f Frame) Operations() varint.Reader {
	r := varint.NewReader(f.Body())
	r.Uint() // see decodeDurablePosition
	return r
}

// decodeDurablePosition returns how far the journal was fsynced when the
// FrameOperations at position was appended. The body starts with that distance.
func (f Frame) decodeDurablePosition(position Position) Position {
	r := varint.NewReader(f.Body())
	return position - Position(r.Uint())
}

// BatchHeader starts the records that form one entry of a replicated log. A single
// node writes none, and replay skips them.
type BatchHeader struct{ Term, Index uint64 }

// BatchHeader decodes a FrameBatchHeader. It ignores fields that a later version adds.
func (f Frame) BatchHeader() (header BatchHeader, ok bool) {
	r := varint.NewReader(f.Body())
	header = BatchHeader{Term: r.Uint(), Index: r.Uint()}
	return header, f.Kind() == FrameBatchHeader && r.Valid()
}

// BeginFrame appends an empty header. Salt.Seal fills it in once the body is appended.
func BeginFrame(dst []byte) []byte { return append(dst, make([]byte, FrameHeaderSize)...) }

// Salt is a store's random number. Checksums are seeded with the salt and the
// frame's position, so that neither stale bytes nor a payload can pass for a frame.
type Salt uint32

// Seal fills in the header of frame.
func (s Salt) Seal(frame Frame, kind FrameKind, position Position) {
	binary.LittleEndian.PutUint32(frame[4:], uint32(len(frame)-FrameHeaderSize)|uint32(kind))
	binary.LittleEndian.PutUint16(frame[8:], s.hashLength(frame, position))
	binary.LittleEndian.PutUint32(frame, s.computeChecksum(frame, position))
}

// IsValid reports whether frame passes its checksum at position.
func (s Salt) IsValid(frame Frame, position Position) bool {
	return len(frame) > FrameHeaderSize && binary.LittleEndian.Uint32(frame) == s.computeChecksum(frame, position)
}

func (s Salt) computeChecksum(frame Frame, position Position) uint32 {
	return crc32.Update(uint32(s)^uint32(position)^uint32(position>>32), castagnoli, frame[4:])
}

// hashLength distinguishes a header from other bytes without reading the body, so
// that searching a damaged range takes linear time.
func (s Salt) hashLength(header Frame, position Position) uint16 {
	const goldenRatio = 0x9e3779b97f4a7c15
	lengthField := uint64(binary.LittleEndian.Uint32(header[4:]))
	return uint16((uint64(position)*goldenRatio ^ uint64(s)<<32 ^ lengthField) * goldenRatio >> 48)
}

// Scanner reads the frames of one file.
type Scanner struct {
	file   io.ReaderAt
	salt   Salt
	bounds Range // the positions that the file holds

	buffer         []byte
	bufferPosition Position
}

// scanChunkBytes is the least that a Scanner reads at a time.
const scanChunkBytes = 256 << 10

// readBytes returns length bytes from position, which are valid until the next read.
func (sc *Scanner) readBytes(position Position, length int64) ([]byte, error) {
	remaining := int64(sc.bounds.End - position)
	if length > remaining {
		return nil, ErrInvalidFrame
	}
	if position < sc.bufferPosition || position+Position(length) > sc.bufferPosition+Position(len(sc.buffer)) {
		size := int(min(max(length, scanChunkBytes), remaining))
		sc.buffer, sc.bufferPosition = slices.Grow(sc.buffer[:0], size)[:size], position
		if _, err := sc.file.ReadAt(sc.buffer, int64(position-sc.bounds.Start)); err != nil {
			sc.buffer = sc.buffer[:0]
			return nil, err
		}
	}
	return sc.buffer[position-sc.bufferPosition:][:length], nil
}

// ReadFrame returns the frame at position, or ErrInvalidFrame. The frame is valid
// until the next read.
func (sc *Scanner) ReadFrame(position Position) (Frame, error) {
	header, err := sc.readBytes(position, FrameHeaderSize)
	if err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint16(header[8:]) != sc.salt.hashLength(header, position) {
		return nil, ErrInvalidFrame
	}
	frame, err := sc.readBytes(position, Frame(header).decodeLength())
	if err != nil {
		return nil, err
	}
	if !sc.salt.IsValid(frame, position) {
		return nil, ErrInvalidFrame
	}
	return frame, nil
}

// Walk calls onFrame for each valid frame at or after start, and onDamage for each
// range of other bytes. onFrame may call ReadFrame, which invalidates its frame.
func (sc *Scanner) Walk(start Position, onFrame func(Frame, Position) error, onDamage func(Range)) error {
	validEnd := max(start, sc.bounds.Start)
	for position := validEnd; position < sc.bounds.End; {
		frame, err := sc.ReadFrame(position)
		if errors.Is(err, ErrInvalidFrame) {
			position++
			continue
		}
		if err != nil {
			return err
		}
		if position > validEnd {
			onDamage(Range{validEnd, position})
		}
		if err := onFrame(frame, position); err != nil {
			return err
		}
		position += Position(len(frame))
		validEnd = position
	}
	if validEnd < sc.bounds.End {
		onDamage(Range{validEnd, sc.bounds.End})
	}
	return nil
}
