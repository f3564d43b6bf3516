package sim

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestDeliveryTrackerCounts(t *testing.T) {
	// Each character is an event for one reading: a is an acknowledgement, r a delivery, and R a
	// delivery with the redelivered flag.
	for _, c := range []struct {
		events        string
		qos           byte
		expected      Counts
		expectedError string
	}{
		{"ar", 2, Counts{Acknowledged: 1, Received: 1}, ""},
		{"raa", 2, Counts{Acknowledged: 1, Received: 1}, ""},
		{"aR", 2, Counts{Acknowledged: 1, Received: 1}, ""},
		{"arr", 1, Counts{Acknowledged: 1, Received: 1, AllowedDuplicates: 1}, ""},
		{"arR", 2, Counts{Acknowledged: 1, Received: 1, AllowedDuplicates: 1}, ""},
		{"arr", 2, Counts{Acknowledged: 1, Received: 1, QoS2Duplicates: 1}, "1 QoS 2 readings were duplicated"},
		{"aRr", 2, Counts{Acknowledged: 1, Received: 1, QoS2Duplicates: 1}, "1 QoS 2 readings were duplicated"},
		{"aa", 1, Counts{Acknowledged: 1, Missing: 1}, "1 of 1 acknowledged readings never"},
		{"r", 1, Counts{Received: 1}, "acknowledged no reading"},
	} {
		var tracker DeliveryTracker
		for _, event := range c.events {
			if r := (reading{Seq: 1, QoS: c.qos}); event == 'a' {
				tracker.recordAck(r)
			} else {
				tracker.recordDelivery(r, event == 'R')
			}
		}
		actual := tracker.Counts()
		err := actual.Validate()
		if actual != c.expected || (err == nil) != (c.expectedError == "") || err != nil && !strings.Contains(err.Error(), c.expectedError) {
			t.Errorf("%s at QoS %d: counts %+v and error %v, expected %+v and %q", c.events, c.qos, actual, err, c.expected, c.expectedError)
		}
	}
}

func TestDeliveryTrackerDistinguishesReadings(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var tracker DeliveryTracker
	acknowledged, received := map[reading]bool{}, map[reading]bool{}
	for range 3000 {
		r := reading{BootID: rng.Uint32N(2), Device: rng.IntN(3), Seq: rng.Uint64N(200) << (32 * rng.IntN(2))}
		if rng.IntN(2) == 0 {
			tracker.recordAck(r)
			acknowledged[r] = true
		} else {
			tracker.recordDelivery(r, false)
			received[r] = true
		}
	}
	missing := 0
	for r := range acknowledged {
		if !received[r] {
			missing++
		}
	}
	if actual := tracker.Counts(); actual.Acknowledged != len(acknowledged) || actual.Received != len(received) || actual.Missing != missing {
		t.Errorf("counts are %+v, expected %d acknowledged, %d received, %d missing", actual, len(acknowledged), len(received), missing)
	}
}
