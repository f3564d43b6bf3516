package fieldtable

import (
	"bytes"
	"math"
)

// Kind is the tag that gives a field value's type.
type Kind byte

// The kinds. Where RabbitMQ's tags differ from the specification's, clients use
// RabbitMQ's, and so do these.
const (
	KindVoid      Kind = 'V'
	KindBool      Kind = 't'
	KindInt8      Kind = 'b'
	KindUint8     Kind = 'B'
	KindInt16     Kind = 's'
	KindUint16    Kind = 'u'
	KindInt32     Kind = 'I'
	KindUint32    Kind = 'i'
	KindInt64     Kind = 'l'
	KindFloat32   Kind = 'f'
	KindFloat64   Kind = 'd'
	KindDecimal   Kind = 'D'
	KindTimestamp Kind = 'T'
	KindString    Kind = 'S'
	KindBytes     Kind = 'x'
	KindArray     Kind = 'A'
	KindTable     Kind = 'F'

	// kindLongLong is the specification's tag for KindInt64. py-amqp sends it, and it is read as that kind.
	kindLongLong Kind = 'L'
)

// lengthPrefixed is the entry in encodedSizes of a kind whose data follows a four-byte
// length.
const lengthPrefixed = 0xFF

// encodedSizes holds the length of each kind with its tag, and 0 for an unknown tag.
var encodedSizes = [256]uint8{
	KindVoid: 1, KindBool: 2, KindInt8: 2, KindUint8: 2, KindInt16: 3, KindUint16: 3,
	KindInt32: 5, KindUint32: 5, KindFloat32: 5, KindDecimal: 6,
	KindInt64: 9, kindLongLong: 9, KindFloat64: 9, KindTimestamp: 9,
	KindString: lengthPrefixed, KindBytes: lengthPrefixed, KindArray: lengthPrefixed, KindTable: lengthPrefixed,
}

// Value is one value of a table or an array. The zero Value, which a failed
// lookup returns, is of no kind: each accessor reports false for it, and it is encoded as void.
type Value struct {
	kind Kind
	bits uint64 // the bytes of a fixed-size kind
	data []byte // the data of a length-prefixed kind
}

// Decimal is Digits divided by ten to the power of Scale.
type Decimal struct {
	Scale  uint8
	Digits int32
}

// VoidValue returns the null value.
func VoidValue() Value { return Value{kind: KindVoid} }

// BoolValue returns a boolean.
func BoolValue(b bool) Value {
	if b {
		return Value{kind: KindBool, bits: 1}
	}
	return Value{kind: KindBool}
}

// IntValue returns a 64-bit integer.
func IntValue(n int64) Value { return Value{kind: KindInt64, bits: uint64(n)} }

// IntValueWithKind returns an integer of the given kind. n must be in the range of that
// kind.
func IntValueWithKind(kind Kind, n int64) Value { return Value{kind: kind, bits: uint64(n)} }

// Float32Value returns a float.
func Float32Value(f float32) Value {
	return Value{kind: KindFloat32, bits: uint64(math.Float32bits(f))}
}

// FloatValue returns a double.
func FloatValue(f float64) Value { return Value{kind: KindFloat64, bits: math.Float64bits(f)} }

// DecimalValue returns a decimal.
func DecimalValue(d Decimal) Value {
	return Value{kind: KindDecimal, bits: uint64(d.Scale)<<32 | uint64(uint32(d.Digits))}
}

// TimestampValue returns a timestamp, given in seconds since 1970.
func TimestampValue(seconds int64) Value { return Value{kind: KindTimestamp, bits: uint64(seconds)} }

// StringValue returns a long string.
func StringValue[S Text](s S) Value { return Value{kind: KindString, data: []byte(s)} }

// BytesValue returns a byte array.
func BytesValue(b []byte) Value { return Value{kind: KindBytes, data: b} }

// ArrayValue returns a as a value, to nest it.
func ArrayValue(a Array) Value { return Value{kind: KindArray, data: a} }

// TableValue returns t as a value, to nest it.
func TableValue(t Table) Value { return Value{kind: KindTable, data: t} }

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// Bool returns a boolean.
func (v Value) Bool() (b, ok bool) { return v.kind == KindBool && v.bits != 0, v.kind == KindBool }

// Int returns an integer of any width.
func (v Value) Int() (int64, bool) {
	switch v.kind {
	case KindInt8:
		return int64(int8(v.bits)), true
	case KindInt16:
		return int64(int16(v.bits)), true
	case KindInt32:
		return int64(int32(v.bits)), true
	case KindUint8, KindUint16, KindUint32, KindInt64:
		return int64(v.bits), true
	}
	return 0, false
}

// Float returns a float or a double.
func (v Value) Float() (float64, bool) {
	switch v.kind {
	case KindFloat32:
		return float64(math.Float32frombits(uint32(v.bits))), true
	case KindFloat64:
		return math.Float64frombits(v.bits), true
	}
	return 0, false
}

// Decimal returns a decimal.
func (v Value) Decimal() (Decimal, bool) {
	if v.kind != KindDecimal {
		return Decimal{}, false
	}
	return Decimal{uint8(v.bits >> 32), int32(v.bits)}, true
}

// Timestamp returns a timestamp in seconds since 1970.
func (v Value) Timestamp() (int64, bool) {
	if v.kind != KindTimestamp {
		return 0, false
	}
	return int64(v.bits), true
}

// Text returns the bytes of a long string, which need not be UTF-8.
func (v Value) Text() ([]byte, bool) { return v.getData(KindString) }

// Bytes returns a byte array.
func (v Value) Bytes() ([]byte, bool) { return v.getData(KindBytes) }

// Array returns a nested array.
func (v Value) Array() (Array, bool) { return v.getData(KindArray) }

// Table returns a nested table.
func (v Value) Table() (Table, bool) { return v.getData(KindTable) }

func (v Value) getData(kind Kind) ([]byte, bool) {
	if v.kind != kind {
		return nil, false
	}
	return v.data, true
}

// Equal reports whether v and w are equal, ignoring the width of integers and floats.
// Nested tables and arrays must have their entries in the same order.
func (v Value) Equal(w Value) bool {
	if n, ok := v.Int(); ok {
		m, ok := w.Int()
		return ok && n == m
	}
	if f, ok := v.Float(); ok {
		g, ok := w.Float()
		return ok && (f == g || math.IsNaN(f) && math.IsNaN(g))
	}
	switch {
	case v.kind != w.kind:
		return false
	case v.kind == KindBool:
		return (v.bits != 0) == (w.bits != 0)
	case v.kind == KindTable || v.kind == KindArray:
		return equalEntries(v.data, w.data, v.kind == KindTable)
	}
	return v.bits == w.bits && bytes.Equal(v.data, w.data)
}

// cutValue decodes the tagged value at the start of b, and returns the remaining
// bytes. It does not validate a nested table or array.
func cutValue(b []byte) (v Value, rest []byte, ok bool) {
	if len(b) == 0 {
		return Value{}, nil, false
	}
	v.kind = Kind(b[0])
	if v.kind == kindLongLong {
		v.kind = KindInt64
	}
	switch size := encodedSizes[v.kind]; size {
	case 0:
	case lengthPrefixed:
		v.data, rest, ok = CutLongString(b[1:])
	default:
		v.bits, rest, ok = CutUint(b[1:], int(size)-1)
	}
	return v, rest, ok
}

func appendValue(dst []byte, v Value) []byte {
	switch size := encodedSizes[v.kind]; size {
	case 0:
		return append(dst, byte(KindVoid))
	case lengthPrefixed:
		return AppendLongString(append(dst, byte(v.kind)), v.data)
	default:
		return AppendUint(append(dst, byte(v.kind)), v.bits, int(size)-1)
	}
}
