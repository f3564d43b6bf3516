package session

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Will is the message to publish if a client's connection fails.
type Will struct {
	// Message is not published yet: its time to live is Expires minus Arrived.
	Message message.Message
	// Delay is the Will Delay Interval in seconds.
	Delay uint32
	// KeepAlive is the connection's, in seconds.
	KeepAlive uint16
}

// minRestartGracePeriod is the minimum time that clients have to reconnect after a
// broker restart.
const minRestartGracePeriod = time.Minute

type will struct {
	encoded   []byte
	publishAt clock.Time // set on disconnect
	delay     uint32
	keepAlive uint16
	// restored is set if the connection closed because the broker stopped.
	restored bool
}

// startGracePeriod schedules the will in case its client does not reconnect after a
// broker restart.
func (w *will) startGracePeriod(now clock.Time) {
	w.restored = true
	w.publishAt = now.Add(max(secondsToDuration(uint32(w.keepAlive))*3/2, secondsToDuration(w.delay), minRestartGracePeriod))
}

// setWill replaces the stored will with w, or deletes it if w is nil [MQTT-3.1.2-7].
// No reply waits for the fsync.
func (s *Session) setWill(w *Will) {
	switch st := s.registry.Store; {
	case w != nil:
		const overhead = 16
		encoded := w.Message.Append(make([]byte, 0, w.Message.Size()+overhead))
		s.will = &will{encoded: encoded, delay: w.Delay, keepAlive: w.KeepAlive}
		st.Set(s.willKey(), s.encodeWillRecord())
	case s.will != nil:
		s.will = nil
		st.Delete(s.willKey())
	}
}

func (s *Session) scheduleWill(action WillAction, now clock.Time) {
	switch {
	case s.will == nil:
	case action == DiscardWill:
		s.setWill(nil)
	case action == KeepWill:
		s.will.startGracePeriod(now)
	default:
		s.will.publishAt = now.Add(secondsToDuration(s.will.delay))
	}
}

// publishWill publishes the will and deletes its record in one transaction
// [MQTT-3.1.2-10]. The caller has acquired the session and holds no lock.
func (s *Session) publishWill() {
	r := s.registry
	s.mu.Lock()
	w := s.will
	s.will = nil
	// Subscribers would attribute the will to the user that now has the client id.
	isPreempted := s.preempted
	s.mu.Unlock()

	var m message.Message
	published := !isPreempted && m.Decode(w.encoded) == nil && r.Host.PublishWill(&m, s.user, func(tx *store.Tx) {
		if m.QoS == 2 {
			tx.DelayDeliveryUntilSync()
		}
		tx.Delete(s.willKey())
	})
	if !published {
		r.Store.Delete(s.willKey())
	}
}
