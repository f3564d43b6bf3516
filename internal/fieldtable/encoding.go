package fieldtable

import (
	"encoding/binary"
	"unicode/utf8"
)

// MaxShortString is the maximum length in bytes of a name, routing key, table key or
// reply text. Encoding truncates a longer one at a UTF-8 character boundary.
const MaxShortString = 255

// Text is a string or a byte slice.
type Text interface{ ~string | ~[]byte }

// AppendShortString appends s after a one-byte length.
func AppendShortString[S Text](dst []byte, s S) []byte {
	if len(s) > MaxShortString {
		n := MaxShortString
		for n > MaxShortString-(utf8.UTFMax-1) && !utf8.RuneStart(s[n]) {
			n--
		}
		s = s[:n]
	}
	return append(append(dst, byte(len(s))), s...)
}

// AppendLongString appends s after a four-byte length.
func AppendLongString(dst, s []byte) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...)
}

// CutShortString decodes the short string at the start of b, and returns the remaining
// bytes. Like every slice that the package returns into its input, s has no spare
// capacity, so appending to it cannot overwrite b.
func CutShortString(b []byte) (s, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end:end], b[end:], true
}

// CutLongString is CutShortString for a long string.
func CutLongString(b []byte) (s, rest []byte, ok bool) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	return b[4:end:end], b[end:], true
}

// CutUint decodes the big-endian integer of size bytes at the start of b, and returns
// the remaining bytes.
func CutUint(b []byte, size int) (n uint64, rest []byte, ok bool) {
	if len(b) < size {
		return 0, nil, false
	}
	for _, octet := range b[:size] {
		n = n<<8 | uint64(octet)
	}
	return n, b[size:], true
}

// AppendUint appends n as a big-endian integer of size bytes.
func AppendUint(dst []byte, n uint64, size int) []byte {
	for shift := 8 * (size - 1); shift >= 0; shift -= 8 {
		dst = append(dst, byte(n>>shift))
	}
	return dst
}
