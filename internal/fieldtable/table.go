// Package fieldtable is the broker's typed key-value data: arguments of queues,
// exchanges and bindings, policy definitions, message headers and annotations.
//
// A table is held, and stored, as one byte slice and is read without allocation.
// Its encoding is that of an AMQP 0-9-1 field table, which that codec therefore
// passes through unchanged.
package fieldtable

import (
	"bytes"
	"fmt"
	"iter"
)

// MaxNesting is the maximum nesting depth of tables and arrays. The outermost table
// has depth 1.
const MaxNesting = 32

// Table is an encoded field table without its length prefix. Nil is the empty table,
// and the concatenation of two tables is a table. Reading an invalid table is safe,
// and stops at the first malformed field.
type Table []byte

// Array is an encoded field array without its length prefix. It behaves like a [Table] without keys.
type Array []byte

// Validate checks every value of t, however deeply nested, in one pass.
func (t Table) Validate() error {
	if len(t) == 0 {
		return nil
	}
	return validateEntries(t, true, 1)
}

// All iterates over the keys and values in their order.
func (t Table) All() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for rest := []byte(t); len(rest) > 0; {
			key, v, next, ok := cutEntry(rest, true)
			if !ok || !yield(key, v) {
				return
			}
			rest = next
		}
	}
}

// Get returns the first value under key.
func (t Table) Get(key string) (Value, bool) {
	for k, v := range t.All() {
		if string(k) == key {
			return v, true
		}
	}
	return Value{}, false
}

// Append adds a field to t, like the built-in append. It does not look for an earlier one with that key.
func (t Table) Append(key string, v Value) Table { return appendValue(AppendShortString(t, key), v) }

// AppendField is [Table.Append] for a key that is a string or a byte slice.
func AppendField[K Text](t Table, key K, v Value) Table {
	return appendValue(AppendShortString(t, key), v)
}

// AppendWithout adds the fields of src to t, byte for byte, except those with one of the given keys.
func (t Table) AppendWithout(src Table, keys ...string) Table {
	return t.AppendWithoutFunc(src, func(key []byte) bool {
		for _, excluded := range keys {
			if excluded == string(key) {
				return true
			}
		}
		return false
	})
}

// AppendWithoutFunc adds the fields of src to t, byte for byte, except those for
// whose key isExcluded returns true.
func (t Table) AppendWithoutFunc(src Table, isExcluded func(key []byte) bool) Table {
	for len(src) > 0 {
		key, _, rest, ok := cutEntry(src, true)
		if !ok {
			break
		}
		if !isExcluded(key) {
			t = append(t, src[:len(src)-len(rest)]...)
		}
		src = rest
	}
	return t
}

// All iterates over the values in their order.
func (a Array) All() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for v, rest, ok := cutValue(a); ok && yield(v); {
			v, rest, ok = cutValue(rest)
		}
	}
}

// Append adds a value to a, like the built-in append.
func (a Array) Append(v Value) Array { return appendValue(a, v) }

// cutEntry decodes the first entry of b, which is a table if hasKeys is set and
// otherwise an array.
func cutEntry(b []byte, hasKeys bool) (key []byte, v Value, rest []byte, ok bool) {
	if hasKeys {
		key, b, _ = CutShortString(b) // on failure b is nil, so cutValue fails too
	}
	v, rest, ok = cutValue(b)
	return key, v, rest, ok
}

func validateEntries(b []byte, hasKeys bool, depth int) error {
	if depth > MaxNesting {
		return newNestingError()
	}
	for len(b) > 0 {
		key, v, rest, ok := cutEntry(b, hasKeys)
		switch {
		case !ok && v.kind != 0 && encodedSizes[v.kind] == 0:
			return fmt.Errorf("field %q has the unknown type %q", string(key), rune(v.kind))
		case !ok:
			return fmt.Errorf("field %q is truncated or has no type tag", string(key))
		case v.kind == KindTable || v.kind == KindArray:
			if err := validateEntries(v.data, v.kind == KindTable, depth+1); err != nil {
				return err
			}
		}
		b = rest
	}
	return nil
}

func newNestingError() error {
	return fmt.Errorf("tables and arrays are nested deeper than the limit of %d levels", MaxNesting)
}

func equalEntries(a, b []byte, hasKeys bool) bool {
	for len(a) > 0 && len(b) > 0 {
		keyA, valueA, restA, okA := cutEntry(a, hasKeys)
		keyB, valueB, restB, okB := cutEntry(b, hasKeys)
		if !okA || !okB || !bytes.Equal(keyA, keyB) || !valueA.Equal(valueB) {
			return false
		}
		a, b = restA, restB
	}
	return len(a) == len(b)
}
