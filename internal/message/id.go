package message

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
)

// ID identifies a publish uniquely, across brokers. It is not a journal
// position: a message may be delivered before its fsync, and after a power cut
// its position is reused. The zero ID means none.
type ID [16]byte

// AppendHex appends the 32 characters that consumers see as message_id.
func (id *ID) AppendHex(dst []byte) []byte { return hex.AppendEncode(dst, id[:]) }

// IDSource counts up from a random start, so publishers share no state. The
// zero value is ready for use by one goroutine.
type IDSource struct{ prefix, count uint64 }

// Next returns a new ID.
func (s *IDSource) Next() (id ID) {
	if s.prefix == 0 {
		s.prefix, s.count = rand.Uint64()|1, rand.Uint64()
	}
	s.count++
	binary.BigEndian.PutUint64(id[:], s.prefix)
	binary.BigEndian.PutUint64(id[8:], s.count)
	return id
}
