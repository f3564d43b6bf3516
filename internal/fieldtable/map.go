package fieldtable

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
)

// Map returns a copy of a valid table, with the values that [Value.Any] returns. Of
// two fields with the same key it keeps the first, as [Table.Get] does.
func (t Table) Map() map[string]any {
	m := map[string]any{}
	for key, v := range t.All() {
		if _, seen := m[string(key)]; !seen {
			m[string(key)] = v.Any()
		}
	}
	return m
}

// Any returns a copy of v as nil, bool, int64, float64, [Decimal], string,
// []byte, []any or map[string]any. The result always marshals as JSON, so a
// timestamp becomes its seconds, and a float that is not finite becomes a string.
func (v Value) Any() any {
	if n, ok := v.Int(); ok {
		return n
	}
	if f, ok := v.Float(); ok {
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return strconv.FormatFloat(f, 'g', -1, 64)
		}
		return f
	}
	switch v.kind {
	case KindBool:
		return v.bits != 0
	case KindDecimal:
		d, _ := v.Decimal()
		return d
	case KindTimestamp:
		return int64(v.bits)
	case KindString:
		return string(v.data)
	case KindBytes:
		return bytes.Clone(v.data)
	case KindTable:
		return Table(v.data).Map()
	case KindArray:
		list := []any{}
		for element := range Array(v.data).All() {
			list = append(list, element.Any())
		}
		return list
	}
	return nil
}

// MarshalJSON writes the decimal as a number.
func (d Decimal) MarshalJSON() ([]byte, error) {
	return []byte(strconv.Itoa(int(d.Digits)) + "e-" + strconv.Itoa(int(d.Scale))), nil
}

// TableFromMap encodes m with its keys sorted. It accepts the types that [Value.Any]
// returns, and int, [json.Number] and [time.Time]. A float64 with no fractional part
// becomes an integer, because JSON does not distinguish them.
func TableFromMap(m map[string]any) (Table, error) { return encodeMap(m, 1) }

func encodeMap(m map[string]any, depth int) (Table, error) {
	if depth > MaxNesting {
		return nil, newNestingError()
	}
	var t Table
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if len(key) > MaxShortString {
			return nil, fmt.Errorf("key %.32q... of %d bytes is longer than %d bytes", key, len(key), MaxShortString)
		}
		v, err := encodeValue(key, m[key], depth)
		if err != nil {
			return nil, err
		}
		t = t.Append(key, v)
	}
	return t, nil
}

func encodeList(key string, list []any, depth int) (Array, error) {
	if depth > MaxNesting {
		return nil, newNestingError()
	}
	var a Array
	for _, element := range list {
		v, err := encodeValue(key, element, depth)
		if err != nil {
			return nil, err
		}
		a = a.Append(v)
	}
	return a, nil
}

func encodeValue(key string, value any, depth int) (Value, error) {
	switch value := value.(type) {
	case nil:
		return VoidValue(), nil
	case bool:
		return BoolValue(value), nil
	case int:
		return IntValue(int64(value)), nil
	case int64:
		return IntValue(value), nil
	case float64:
		if value == math.Trunc(value) && math.Abs(value) <= 1<<53 {
			return IntValue(int64(value)), nil
		}
		return FloatValue(value), nil
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return IntValue(n), nil
		}
		f, err := value.Float64()
		if err != nil {
			return Value{}, fmt.Errorf("field %q: %w", key, err)
		}
		return encodeValue(key, f, depth)
	case Decimal:
		return DecimalValue(value), nil
	case time.Time:
		return TimestampValue(value.Unix()), nil
	case string:
		return StringValue(value), nil
	case []byte:
		return BytesValue(value), nil
	case []any:
		a, err := encodeList(key, value, depth+1)
		return ArrayValue(a), err
	case map[string]any:
		t, err := encodeMap(value, depth+1)
		return TableValue(t), err
	}
	return Value{}, fmt.Errorf("field %q: unsupported value type %T", key, value)
}
