package sim

import "sync"

// inflightReading tracks, across connections, the single reading that a device has in its MQTT
// session. A reading is added to the session once. After that only the session retransmits it, with
// the same packet ID, so that the broker can detect the duplicate.
type inflightReading struct {
	tracker *DeliveryTracker

	mu        sync.Mutex
	reading   reading
	packetID  uint16        // 0 while nothing is in flight
	completed chan struct{} // closed when packetID returns to 0
}

// setReading sets the reading that the client is about to publish.
func (f *inflightReading) setReading(r reading) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reading = r
}

// markSent records that the reading was added to the session with packetID.
func (f *inflightReading) markSent(packetID uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.packetID, f.completed = packetID, make(chan struct{})
}

// markAcknowledged records that the broker has taken ownership of the message.
func (f *inflightReading) markAcknowledged(packetID uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.packetID != 0 && f.packetID == packetID {
		f.tracker.recordAck(f.reading)
	}
}

// markCompleted records that the packet was removed from the session.
func (f *inflightReading) markCompleted(packetID uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.packetID != 0 && f.packetID == packetID {
		f.packetID = 0
		close(f.completed)
	}
}

// abandon discards the reading because the broker has lost the session. The reading may have been
// delivered, and a new session would treat a retransmission as a new message.
func (f *inflightReading) abandon() {
	packetID, _ := f.getState()
	f.markCompleted(packetID)
}

// getState returns the packet ID in flight, or 0, and a channel that is closed when that packet
// completes.
func (f *inflightReading) getState() (packetID uint16, completed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.packetID, f.completed
}

func (f *inflightReading) isPending() bool {
	packetID, _ := f.getState()
	return packetID != 0
}
