package varint

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestOptionalFields(t *testing.T) {
	oldRecord := Append(nil, 1)
	record := AppendBytes(Append(nil, 1, 300), "name")
	for name, c := range map[string]struct {
		data    []byte
		number  uint64
		text    string
		isValid bool
	}{
		"absent":           {oldRecord, 0, "", true},
		"present":          {record, 300, "name", true},
		"unknown trailing": {Append(record, 9), 300, "name", true},
		"truncated number": {record[:2], 0, "", false},
		"truncated bytes":  {record[:len(record)-1], 300, "", false},
		"missing required": {nil, 0, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewReader(c.data)
			r.Uint()
			must.Equal(t, r.OptionalUint(), c.number)
			must.Equal(t, string(r.OptionalBytes()), c.text)
			must.Equal(t, r.Valid(), c.isValid)
		})
	}
}
