package retained

import (
	"bytes"
	"math"
	"slices"

	"github.com/wrenmq/wrenmq/internal/message"
)

// The table is locked during a scan, so scans are bounded: initialScanTopics on the
// subscriber's event loop, then batchScanTopics at a time on a store worker. The store
// bounds the bytes of a batch.
const initialScanTopics, batchScanTopics = 32, 256

// Stream reads the messages that match a filter, a batch at a time. It leaves
// out those set after it began, which its subscriber gets live.
type Stream struct {
	table         *Table
	filter        string
	version       uint64
	lastTopic     []byte   // the last topic scanned
	slots         []uint64 // scanned, but not read yet
	hasMoreTopics bool     // the scan has not reached the end
	// excludeDollarTopics omits the topics that begin with $ [MQTT-4.7.2-1].
	excludeDollarTopics bool
}

// Subscribe calls activate, which must add the subscription, while no retained publish
// is in progress. The stream is nil if the initial scan shows that no topic matches.
func (t *Table) Subscribe(filter string, activate func(*Stream)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	stream := &Stream{table: t, filter: filter, version: t.version, excludeDollarTopics: filter[0] == '#' || filter[0] == '+'}
	stream.scanTopics(initialScanTopics)
	if !stream.hasMoreTopics && len(stream.slots) == 0 {
		stream = nil
	}
	activate(stream)
}

// Browse returns a stream of the current values, which starts past a topic, or
// at the beginning if that is nil. Topics come in a fixed order, and a wildcard
// matches those that begin with $ too.
func (t *Table) Browse(filter string, after []byte) *Stream {
	return &Stream{table: t, filter: filter, version: math.MaxUint64, lastTopic: bytes.Clone(after), hasMoreTopics: true}
}

// Next returns the next messages, which the caller releases, and none only at
// the end. It blocks on the disk, so call it under Store.Go, with no lock held.
// After an error it may be called again.
func (s *Stream) Next() ([]*message.Shared, error) {
	for len(s.slots) > 0 || s.hasMoreTopics {
		if len(s.slots) == 0 {
			s.table.Lock()
			s.scanTopics(batchScanTopics)
			s.table.Unlock()
		} else if batch, err := s.readBatch(); len(batch) > 0 || err != nil {
			return batch, err
		}
	}
	return nil, nil
}

// scanTopics scans up to limit further topics. The table is locked.
func (s *Stream) scanTopics(limit int) {
	s.lastTopic = s.table.topics.Walk(s.filter, s.lastTopic, limit, func(topic []byte, p topicEntry) {
		if p.version.toUint64() <= s.version && (!s.excludeDollarTopics || topic[0] != '$') {
			s.slots = append(s.slots, p.slot.toUint64())
		}
	})
	s.hasMoreTopics = s.lastTopic != nil
}

func (s *Stream) readBatch() ([]*message.Shared, error) {
	t := s.table
	found, done, err := t.index.Get(s.slots)
	if err != nil {
		return nil, err
	}
	s.slots = slices.Delete(s.slots, 0, done)

	// A topic may have been set between the look-up and the read.
	batch, now := make([]*message.Shared, 0, len(found)), t.scheduler.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range found {
		if p, ok := t.topics.Get(f.Message.Topic); ok && p.slot.toUint64() == f.Key && p.version.toUint64() <= s.version && !f.Message.Expired(now) {
			batch = append(batch, f.Message)
		} else {
			f.Message.Release()
		}
	}
	return batch, nil
}
