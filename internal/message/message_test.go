package message

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
)

func newSampleMessage() Message {
	return Message{
		Format: AMQP, QoS: 2, Retain: true, Priority: 9, Arrived: 5, Expires: 1 << 40, Timestamp: 1_800_000_000,
		ID: new(IDSource).Next(), Exchange: []byte("x"), Topic: []byte("a/b"), ClientID: []byte("c"),
		Username: []byte("u"), Properties: []byte{1}, Payload: bytes.Repeat([]byte("p"), 300),
	}
}

func TestStoredFormRoundTrip(t *testing.T) {
	for _, m := range []Message{{}, newSampleMessage()} {
		data := m.Append(nil)
		var decoded Message
		if err := decoded.Decode(data); err != nil || fmt.Sprint(decoded) != fmt.Sprint(m) {
			t.Errorf("decoded %v, %v; want %v", decoded, err, m)
		}
		for n := range data {
			if err := decoded.Decode(data[:n]); !errors.Is(err, ErrEncoding) {
				t.Errorf("cut at %d: %v", n, err)
			}
		}
	}
}

func TestSharedOwnsItsBytes(t *testing.T) {
	m := newSampleMessage()
	before := fmt.Sprint(m)
	shared := m.Share()
	for _, field := range m.listFields() {
		clear(*field)
	}
	shared.AddRef().Release()
	m.Share() // must not be given the same buffer
	if decoded := fmt.Sprint(shared.Message); decoded != before {
		t.Errorf("copy is %v, want %v", decoded, before)
	}
}

func TestIDsDifferAcrossSources(t *testing.T) {
	var a, b IDSource
	seen := map[ID]bool{{}: true}
	for range 100 {
		seen[a.Next()], seen[b.Next()] = true, true
	}
	if len(seen) != 201 {
		t.Errorf("%d different ids, want 201", len(seen))
	}
}

func TestOptionalFieldsRoundTrip(t *testing.T) {
	m := newSampleMessage()
	m.Format, m.HasPriority = 5, true
	m.Owner, m.Annotations = 300, fieldtable.Table(nil).Append("x-delay", fieldtable.IntValue(-1))
	const laterField = "\x03new"
	var decoded Message
	must.NoError(t, decoded.Decode(append(m.Append(nil), laterField...)))
	must.Equal(t, decoded, m)
	must.Equal(t, m.Share().Message, m)
}

func TestFormat1MessageDecodes(t *testing.T) {
	var decoded Message
	must.NoError(t, decoded.Decode([]byte("\x05\x09\x05\x00\x07\x01x\x03a.b\x00\x00\x02\x00\x00\x01p")))
	must.Equal(t, fmt.Sprint(decoded), fmt.Sprint(Message{
		Format: AMQP, QoS: 1, Priority: 9, Arrived: 5, Timestamp: 7,
		Exchange: []byte("x"), Topic: []byte("a.b"), Properties: []byte{0, 0}, Payload: []byte("p"),
	}))
}
