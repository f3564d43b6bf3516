package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"
)

// windowCallback is called when the last message of a window has arrived.
type windowCallback func(device int, window int32, at time.Duration) error

// subscriber verifies that each publisher's messages arrive with the right size, exactly once and
// in order.
type subscriber struct {
	workload    *Workload
	firstDevice int // device number of cursors[0]
	cursors     []windowCursor
	onWindow    windowCallback
}

func (w *Workload) newSubscriber(i int, onWindow windowCallback) *subscriber {
	if w.Routing == Pairs {
		return &subscriber{w, i, make([]windowCursor, 1), onWindow}
	}
	return &subscriber{w, 0, make([]windowCursor, w.Publishers), onWindow}
}

func (s *subscriber) handleMessage(topic, payloadPrefix []byte, size int, at time.Duration) error {
	device := parseDeviceNumber(topic)
	if !s.isExpected(device, size) {
		return newUnexpectedMessageError(topic, size)
	}
	cursor := &s.cursors[device-s.firstDevice]
	if size >= sequenceSize {
		if sequence := binary.BigEndian.Uint64(payloadPrefix); sequence != cursor.nextSequence {
			return newSequenceError(device, sequence, cursor.nextSequence)
		}
	}
	if window, complete := cursor.advance(s.workload); complete {
		return s.onWindow(device, window, at)
	}
	return nil
}

func (s *subscriber) isExpected(device, size int) bool {
	return uint(device-s.firstDevice) < uint(len(s.cursors)) && size == s.workload.Payload
}

func (s *subscriber) handleAcks(int) error {
	return errors.New("a subscriber received an acknowledgement")
}

func newUnexpectedMessageError(topic []byte, size int) error {
	return fmt.Errorf("received %d bytes on %q, which this run did not send to that subscriber", size, topic)
}

func newSequenceError(device int, sequence, expected uint64) error {
	if sequence > expected {
		return fmt.Errorf("lost or out of order: publisher %d's message %d arrived, expected message %d", device, sequence, expected)
	}
	return fmt.Errorf("duplicate: publisher %d's message %d arrived again", device, sequence)
}

// sharedSubscriber is the single receiveHandler of all subscribers in a Shared workload. It
// verifies that each message arrives exactly once, in any order.
type sharedSubscriber struct {
	*subscriber
	mu       sync.Mutex
	received []bool // per device, a ring with a flag for each message that may be in flight
}

func (w *Workload) newSharedSubscriber(onWindow windowCallback) *sharedSubscriber {
	return &sharedSubscriber{subscriber: w.newSubscriber(0, onWindow), received: make([]bool, w.Publishers*w.Window*w.Depth)}
}

func (s *sharedSubscriber) handleMessage(topic, payloadPrefix []byte, size int, at time.Duration) error {
	device := parseDeviceNumber(topic)
	if !s.isExpected(device, size) {
		return newUnexpectedMessageError(topic, size)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ringSize := s.workload.Window * s.workload.Depth
	cursor := &s.cursors[device]
	ring := s.received[device*ringSize:][:ringSize]
	sequence := binary.BigEndian.Uint64(payloadPrefix)
	slot := func(sequence uint64) *bool { return &ring[sequence%uint64(ringSize)] }
	if sequence-cursor.nextSequence >= uint64(ringSize) {
		return newSequenceError(device, sequence, cursor.nextSequence)
	}
	if *slot(sequence) {
		return newSequenceError(device, sequence, sequence)
	}
	*slot(sequence) = true
	for *slot(cursor.nextSequence) {
		*slot(cursor.nextSequence) = false
		if window, complete := cursor.advance(s.workload); complete {
			if err := s.onWindow(device, window, at); err != nil {
				return err
			}
		}
	}
	return nil
}
