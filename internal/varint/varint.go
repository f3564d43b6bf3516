// Package varint writes and reads the fields of everything that the broker
// stores: unsigned varints, and byte strings that follow their length.
package varint

import "encoding/binary"

// Append appends each number.
func Append(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// AppendBytes appends the length of s, then s.
func AppendBytes[S ~string | ~[]byte](dst []byte, s S) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// Reader reads fields in turn. After a failure it yields zero values, so a
// caller checks once, at the end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader returns a reader of data.
func NewReader(data []byte) Reader { return Reader{rest: data} }

// Uint reads a number.
func (r *Reader) Uint() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

// Next returns a view of the next n bytes.
func (r *Reader) Next(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	view := r.rest[:n:n]
	r.rest = r.rest[n:]
	return view
}

// Bytes returns a view of what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Next(r.Uint()) }

// OptionalUint reads a number that a later version added to the record. It
// returns zero if the record ends before the field. A truncated field is a failure.
func (r *Reader) OptionalUint() uint64 {
	if !r.More() {
		return 0
	}
	return r.Uint()
}

// OptionalBytes is OptionalUint for a byte string. It returns nil if the record
// ends before the field.
func (r *Reader) OptionalBytes() []byte {
	if !r.More() {
		return nil
	}
	return r.Bytes()
}

// Valid reports whether every read so far succeeded. Unlike Done, it ignores
// trailing bytes, which are fields that a later version added.
func (r *Reader) Valid() bool { return !r.failed }

// Fail marks the data as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Len is the number of unread bytes.
func (r *Reader) Len() int { return len(r.rest) }

// More reports whether there is something left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Done reports whether all data was read without failure.
func (r *Reader) Done() bool { return !r.failed && !r.More() }
