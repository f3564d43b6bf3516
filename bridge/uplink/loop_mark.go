package uplink

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"

	"github.com/cespare/xxhash/v2"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
)

const (
	// viaField is the header or user property with the comma-separated marks of the
	// uplinks that a message has crossed. Every broker converts it like any other.
	viaField = "x-wrenmq-via"
	// maxHops ends a loop in which prefixes make a new topic on each pass.
	maxHops = 16
	// hashedKeyLength bytes of a routing key count for its mark. AMQP may truncate the rest.
	hashedKeyLength = 128
)

// loopMark says that one uplink has carried one message. It is a hash in hexadecimal.
type loopMark [16]byte

// computeMark hashes the uplink's identity, the local topic and the payload. So a reply
// that copies the headers of a request is not mistaken for an echo.
func (u *Uplink) computeMark(m *message.Message) (mark loopMark) {
	var buffer [hashedKeyLength]byte
	var digest xxhash.Digest
	digest.Reset()
	_, _ = digest.WriteString(u.record.identity)
	_, _ = digest.Write(message.AppendRoutingKey(buffer[:0], m.Topic[:min(len(m.Topic), len(buffer))]))
	_, _ = digest.Write(m.Payload)
	hex.Encode(mark[:], binary.BigEndian.AppendUint64(buffer[:0], digest.Sum64()))
	return mark
}

// findMarks returns the value of viaField in m.
func findMarks(m *message.Message) []byte {
	if !bytes.Contains(m.Properties, []byte(viaField)) {
		return nil
	}
	if m.Format == message.AMQP {
		value, _ := decodeAMQPProperties(m).Headers.Get(viaField)
		text, _ := value.Text()
		return text
	}
	for p := range mqttcodec.Properties(m.Properties).All() {
		if string(p.Name) == viaField {
			return p.Value
		}
	}
	return nil
}

func decodeAMQPProperties(m *message.Message) (p amqpcodec.Properties) {
	_ = p.Decode(m.Properties) // validated when it was published
	return p
}

// hasCarried reports whether m, which has its local topic, has crossed the uplink before.
func (u *Uplink) hasCarried(m *message.Message) bool {
	marks := findMarks(m)
	if len(marks) == 0 {
		return false
	}
	mark := u.computeMark(m)
	return bytes.Contains(marks, mark[:])
}

// appendMarks appends the marks of m, which has its local topic, and the uplink's own.
func (u *Uplink) appendMarks(dst []byte, m *message.Message) []byte {
	marks, mark := findMarks(m), u.computeMark(m)
	if len(marks) > 0 {
		dst = append(dst, marks[:min(len(marks), maxHops*(len(mark)+1))]...)
		dst = append(dst, ',')
	}
	return append(dst, mark[:]...)
}
