package bench

// ackSequencer reorders acknowledgements into sequence order. AMQP allows confirms in any order,
// and RabbitMQ also reorders PUBACKs. Sequence numbers start at 1.
type ackSequencer struct {
	ackedThrough uint64          // every sequence number up to and including this one is acknowledged
	outOfOrder   map[uint64]bool // acknowledged sequence numbers above ackedThrough
}

// add records the acknowledgement of sequence and, if multiple is true, of all lower numbers. It
// returns how far ackedThrough advanced.
func (s *ackSequencer) add(sequence uint64, multiple bool) int {
	previous := s.ackedThrough
	if multiple || sequence <= s.ackedThrough+1 {
		s.ackedThrough = max(s.ackedThrough, sequence)
	} else {
		if s.outOfOrder == nil {
			s.outOfOrder = map[uint64]bool{}
		}
		s.outOfOrder[sequence] = true
	}
	for n := previous + 1; len(s.outOfOrder) > 0 && (n <= s.ackedThrough || s.outOfOrder[n]); n++ {
		delete(s.outOfOrder, n)
		s.ackedThrough = max(s.ackedThrough, n)
	}
	return int(s.ackedThrough - previous)
}

// addPacketID is add for packet IDs, which wrap from maxPacketID to 1.
func (s *ackSequencer) addPacketID(id uint16, maxPacketID uint64) int {
	distance := (uint64(id) - 1 + maxPacketID - s.ackedThrough%maxPacketID) % maxPacketID
	return s.add(s.ackedThrough+1+distance, false)
}
