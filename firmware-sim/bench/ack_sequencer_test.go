package bench

import "testing"

func TestAckSequencerReordersAcks(t *testing.T) {
	var o ackSequencer
	for i, c := range []struct {
		number          uint64
		multiple        bool
		expectedAdvance int
	}{{1, false, 1}, {3, false, 0}, {2, false, 2}, {2, true, 0}, {5, false, 0}, {7, false, 0}, {6, true, 4}} {
		if actual := o.add(c.number, c.multiple); actual != c.expectedAdvance {
			t.Errorf("step %d: advanced by %d, expected %d", i, actual, c.expectedAdvance)
		}
	}
	if len(o.outOfOrder) != 0 {
		t.Errorf("out-of-order set is %v, expected it to be empty", o.outOfOrder)
	}
}

func TestAckSequencerWrapsPacketIDs(t *testing.T) {
	var o ackSequencer
	for i, c := range [][2]int{{1, 1}, {2, 1}, {1, 0}, {3, 2}, {3, 0}, {2, 2}} {
		if actual := o.addPacketID(uint16(c[0]), 3); actual != c[1] {
			t.Errorf("step %d: advanced by %d, expected %d", i, actual, c[1])
		}
	}
}
