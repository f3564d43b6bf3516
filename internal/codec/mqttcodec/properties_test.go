package mqttcodec

import (
	"bytes"
	"testing"
)

func TestPropertiesBuildAndReadWithoutAllocating(t *testing.T) {
	b, users := make(Properties, 0, 64), 0
	allocs := testing.AllocsPerRun(1, func() {
		b, users = b[:0], 0
		b.AddUint(PayloadFormatIndicator, 1)
		b.AddBytes(ContentType, []byte("json"))
		b.AddBytes(ResponseTopic, []byte("r"))
		b.AddBytes(CorrelationData, []byte{0xFF})
		b.AddUser([]byte("k"), []byte("v"))
		b.AddUser([]byte("k"), []byte("w"))
		for p := range b.All() {
			if string(p.Name) == "k" {
				users++
			}
		}
	})
	if !bytes.Equal(b, parseWireNotation(endToEnd)) || users != 2 || allocs != 0 {
		t.Errorf("built % x with %d user properties and %v allocations", b, users, allocs)
	}
	format, _ := b.Uint(PayloadFormatIndicator)
	contentType, _ := b.Bytes(ContentType)
	if _, ok := b.Uint(TopicAlias); ok || format != 1 || string(contentType) != "json" {
		t.Errorf("read %d, %q, alias %v", format, contentType, ok)
	}
}

func TestPropertiesRejectUnencodableValues(t *testing.T) {
	var b Properties
	long := bytes.Repeat([]byte("a"), 65536)
	for i, added := range []bool{
		b.AddUint(TopicAlias, 65536), b.AddUint(ContentType, 1), b.AddUint(0xFF, 1),
		b.AddBytes(ContentType, []byte{0xFF}), b.AddBytes(CorrelationData, long),
		b.AddBytes(ResponseTopic, []byte("#")), b.AddBytes(UserProperty, nil),
		b.AddUser([]byte{0}, nil), b.AddUser(nil, long),
	} {
		if added || len(b) > 0 {
			t.Errorf("value %d was added", i)
		}
	}
}
