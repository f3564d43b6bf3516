package message

import (
	"errors"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// Bits of the leading number of the stored form. The lowest two hold the QoS. The
// lowest bit of the format number is at formatLowShift, and the others start at
// formatHighShift.
const (
	qosMask         = 3
	formatLowShift  = 2
	flagRetain      = 1 << 3
	flagID          = 1 << 4
	flagRelayed     = 1 << 5
	flagHasPriority = 1 << 6
	formatHighShift = 7
)

// ErrEncoding is returned for bytes that Append did not write.
var ErrEncoding = errors.New("malformed stored message")

// Append appends the stored form of m.
func (m *Message) Append(dst []byte) []byte {
	format := uint64(m.Format)
	flags := uint64(m.QoS) | format&1<<formatLowShift | format>>1<<formatHighShift
	if m.HasPriority {
		flags |= flagHasPriority
	}
	if m.Retain {
		flags |= flagRetain
	}
	if m.Relayed {
		flags |= flagRelayed
	}
	if m.ID != (ID{}) {
		flags |= flagID
	}
	dst = varint.Append(dst, flags, uint64(m.Priority), uint64(m.Arrived), uint64(m.Expires), uint64(m.Timestamp))
	if flags&flagID != 0 {
		dst = append(dst, m.ID[:]...)
	}
	for _, field := range m.listFields() {
		dst = varint.AppendBytes(dst, *field)
	}
	// The remaining fields are optional: those at the end that are zero take no bytes.
	if m.Owner != 0 || len(m.Annotations) > 0 {
		dst = varint.Append(dst, m.Owner)
	}
	if len(m.Annotations) > 0 {
		dst = varint.AppendBytes(dst, m.Annotations)
	}
	return dst
}

// Decode sets m from its stored form, as views into data. It ignores trailing
// fields that a later version added.
func (m *Message) Decode(data []byte) error {
	r := varint.NewReader(data)
	flags := r.Uint()
	*m = Message{
		Format:      Format(flags>>formatLowShift&1 | flags>>formatHighShift<<1),
		QoS:         uint8(flags & qosMask),
		HasPriority: flags&flagHasPriority != 0,
		Retain:      flags&flagRetain != 0,
		Relayed:     flags&flagRelayed != 0,
		Priority:    uint8(r.Uint()),
		Arrived:     clock.Time(r.Uint()),
		Expires:     clock.Time(r.Uint()),
		Timestamp:   int64(r.Uint()),
	}
	if flags&flagID != 0 {
		copy(m.ID[:], r.Next(uint64(len(m.ID))))
	}
	for _, field := range m.listFields() {
		*field = r.Bytes()
	}
	m.Owner = r.OptionalUint()
	m.Annotations = r.OptionalBytes()
	if !r.Valid() {
		return ErrEncoding
	}
	return nil
}
