package fieldtable

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

const (
	sampleInt64        = 1<<56 | 7
	encodedSampleInt64 = "\x01\x00\x00\x00\x00\x00\x00\x07"
	encodedSampleTable = "\x01kt\x01"
)

// prefixLength prefixes s with its four-byte length, as in a long string, table or
// array.
func prefixLength(s string) string { return string(AppendLongString(nil, []byte(s))) }

var valueCases = []struct {
	wire       string
	decoded    any
	equalValue Value
}{
	{"V", nil, VoidValue()},
	{"t\x01", true, BoolValue(true)},
	{"t\x02", true, BoolValue(true)},
	{"t\x00", false, BoolValue(false)},
	{"b\xFE", int64(-2), IntValue(-2)},
	{"B\xFE", int64(254), IntValue(254)},
	{"s\xFF\xFE", int64(-2), IntValue(-2)},
	{"u\xFF\xFE", int64(65534), IntValue(65534)},
	{"I\xFF\xFF\xFF\xFE", int64(-2), IntValue(-2)},
	{"i\xFF\xFF\xFF\xFE", int64(1<<32 - 2), IntValue(1<<32 - 2)},
	{"l\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFE", int64(-2), IntValue(-2)},
	{"L" + encodedSampleInt64, int64(sampleInt64), IntValue(sampleInt64)},
	{"f\x3F\xC0\x00\x00", 1.5, FloatValue(1.5)},
	{"d\x3F\xF8\x00\x00\x00\x00\x00\x00", 1.5, FloatValue(1.5)},
	{"f\x7F\xC0\x00\x00", "NaN", FloatValue(math.NaN())},
	{"D\x02\xFF\xFF\xFF\x83", Decimal{2, -125}, DecimalValue(Decimal{2, -125})},
	{"T\x00\x00\x00\x00\x00\x00\x00\xFE", int64(254), TimestampValue(254)},
	{"S" + prefixLength("wren"), "wren", StringValue("wren")},
	{"x" + prefixLength("wren"), []byte("wren"), BytesValue([]byte("wren"))},
	{"A" + prefixLength("b\x01V"), []any{int64(1), nil}, ArrayValue(Array{}.Append(IntValue(1)).Append(Value{}))},
	{"F" + prefixLength("\x01kb\x01"), map[string]any{"k": int64(1)}, TableValue(Table{}.Append("k", IntValue(1)))},
}

func buildTableOfAllKinds() (t Table) {
	for i, c := range valueCases {
		t = append(append(t, 1, byte('a'+i)), c.wire...)
	}
	return t
}

func TestValuesDecodeAndEncode(t *testing.T) {
	for _, c := range valueCases {
		table := Table("\x01k" + c.wire)
		v, ok := table.Get("k")
		if err := table.Validate(); err != nil || !ok || !reflect.DeepEqual(v.Any(), c.decoded) {
			t.Errorf("%q decodes to %#v with error %v, expected %#v", c.wire, v.Any(), err, c.decoded)
		}
		must.Equal(t, string(Table{}.Append("k", v)), strings.Replace(string(table), "kL", "kl", 1))
		for _, other := range valueCases {
			expected := reflect.DeepEqual(c.decoded, other.decoded) && (c.wire[0] == 'T') == (other.wire[0] == 'T')
			if v.Equal(other.equalValue) != expected {
				t.Errorf("%q equals %q: actual %v, expected %v", c.wire, other.wire, !expected, expected)
			}
		}
		for length := 1; length < len(table); length++ {
			must.ErrorContains(t, table[:length].Validate(), "truncated")
			if _, ok := table[:length].Get("k"); ok {
				t.Errorf("Get found a field in the truncated table %q", table[:length])
			}
		}
	}
}

func isOK[T any](_ T, ok bool) bool { return ok }

func TestEachValueHasOneAccessor(t *testing.T) {
	for _, v := range buildTableOfAllKinds().Append("z", Value{}).All() {
		for kinds, ok := range map[string]bool{
			"t": isOK(v.Bool()), "bBsuIil": isOK(v.Int()), "fd": isOK(v.Float()),
			"D": isOK(v.Decimal()), "T": isOK(v.Timestamp()), "S": isOK(v.Text()),
			"x": isOK(v.Bytes()), "A": isOK(v.Array()), "F": isOK(v.Table()),
		} {
			if ok != strings.ContainsRune(kinds, rune(v.Kind())) {
				t.Errorf("the accessor for kinds %s returned ok=%v for kind %c", kinds, ok, v.Kind())
			}
		}
	}
}

func TestNestingLimit(t *testing.T) {
	for _, inArray := range []bool{false, true} {
		value, goValue := VoidValue(), any(nil)
		for depth := 1; depth <= MaxNesting+1; depth++ {
			_, mapErr := TableFromMap(map[string]any{"k": goValue})
			for _, err := range []error{Table{}.Append("k", value).Validate(), mapErr} {
				if depth > MaxNesting {
					must.ErrorContains(t, err, "nested")
				} else if err != nil {
					t.Errorf("depth %d: %v", depth, err)
				}
			}
			if inArray {
				value, goValue = ArrayValue(Array{}.Append(value)), []any{goValue}
			} else {
				value, goValue = TableValue(Table{}.Append("k", value)), map[string]any{"k": goValue}
			}
		}
	}
}

func TestFirstDuplicateKeyTakesPrecedence(t *testing.T) {
	table := Table("\x01ab\x01\x01bL" + encodedSampleInt64 + "\x01ab\x02\x01cV")
	first, _ := table.Get("a")
	must.Equal(t, first.Equal(IntValue(1)), true)
	must.Equal(t, table.Map()["a"], any(int64(1)))
	must.Equal(t, string(Table(encodedSampleTable).AppendWithout(table, "a", "c")), encodedSampleTable+"\x01bL"+encodedSampleInt64)
}

func TestJSONRoundTrip(t *testing.T) {
	const document = `{"a":[1,"x",null],"f":1.5,"n":60000,"t":{"b":true}}`
	for _, useNumber := range []bool{false, true} {
		decoder := json.NewDecoder(strings.NewReader(document))
		if useNumber {
			decoder.UseNumber()
		}
		var m map[string]any
		must.NoError(t, decoder.Decode(&m))
		table := must.Get(TableFromMap(m))
		n, _ := table.Get("n")
		must.Equal(t, n.Kind(), KindInt64)
		must.Equal(t, string(must.Get(json.Marshal(table.Map()))), document)
	}
	actual := string(must.Get(json.Marshal(buildTableOfAllKinds().Map())))
	if !strings.Contains(actual, ":-125e-2,") {
		t.Errorf("JSON is %s, expected it to contain the decimal -125e-2", actual)
	}
}

func TestTableFromMap(t *testing.T) {
	actual, err := TableFromMap(map[string]any{"t": time.Unix(sampleInt64, 0), "n": 0})
	must.NoError(t, err)
	must.Equal(t, string(actual), "\x01nl\x00\x00\x00\x00\x00\x00\x00\x00\x01tT"+encodedSampleInt64)
	for expectedText, m := range map[string]map[string]any{
		"longer than 255": {strings.Repeat("k", 256): 1},
		"complex128":      {"k": []any{1i}},
		"out of range":    {"k": json.Number("1e999")},
	} {
		_, err := TableFromMap(m)
		must.ErrorContains(t, err, expectedText)
	}
}

func newRandomMap(rng *rand.Rand, depth int) map[string]any {
	m := map[string]any{}
	for range rng.IntN(4) {
		choices := []any{nil, true, -rng.Int64(), rng.Float64(), Decimal{3, rng.Int32()}, string(newRandomBytes(rng)), newRandomBytes(rng)}
		if depth > 0 {
			choices = append(choices, newRandomMap(rng, depth-1), []any{choices[rng.IntN(len(choices))], newRandomMap(rng, depth-1)})
		}
		m[string(newRandomBytes(rng))] = choices[rng.IntN(len(choices))]
	}
	return m
}

func TestRandomTablesRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 200 {
		m := newRandomMap(rng, 3)
		table, err := TableFromMap(m)
		must.NoError(t, err)
		must.NoError(t, table.Validate())
		must.Equal(t, table.Map(), m)
	}
}

func newRandomBytes(rng *rand.Rand) []byte {
	b := make([]byte, rng.IntN(MaxShortString+1))
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}
