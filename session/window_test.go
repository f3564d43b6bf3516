package session

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestWindowMatchesReferenceModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var w inflightWindow
	var last uint16
	var expected []uint16
	for range 300_000 {
		if len(expected) < 50 && rng.IntN(2) == 0 {
			options := newDeliveryOptions(1, false)
			if rng.IntN(100) == 0 { // as after a restart
				options = options.withPacketID(last - uint16(rng.IntN(200)))
			}
			id := w.add(options, &last).options.packetID()
			if id == 0 || slices.Contains(expected, id) {
				t.Fatalf("packet id %d is given out beside %v", id, expected)
			}
			if stored := options.packetID(); stored != 0 && id != stored && !slices.Contains(expected, stored) {
				t.Fatalf("packet id %d became %d", stored, id)
			}
			expected = append(expected, id)
		} else if len(expected) > 1 { // the first is never acknowledged
			i := 1 + rng.IntN(len(expected)-1)
			w.remove(w.find(expected[i]))
			expected = slices.Delete(expected, i, i+1)
		}
	}
	var actual []uint16
	for _, f := range w.listInOrder() {
		actual = append(actual, f.options.packetID())
	}
	if !slices.Equal(actual, expected) {
		t.Fatalf("actual %v, expected %v", actual, expected)
	}
}
