package monitor

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxSampleTopics = 5
	// In each sampleInterval, only the first samplesPerInterval unroutable
	// messages have their topic inspected. The others are only counted.
	sampleInterval     = time.Minute
	samplesPerInterval = 64
	// unroutableLogInterval is long because publishing to topics without a
	// subscriber is normal at many sites.
	unroutableLogInterval = time.Hour
)

// topicSampler keeps the most recent distinct topics of unroutable messages. It
// has no timer running while no message is unroutable.
type topicSampler struct {
	// isFull is true while sampleCount has reached samplesPerInterval.
	isFull atomic.Bool

	mu           sync.Mutex
	topics       []string // oldest first
	sampleCount  int      // in the current interval
	isLogPending bool
	nextLogTime  time.Time
}

// DropUnroutable counts a message that matched no destination, and samples its
// topic. It does not retain topic. Once the samples of the current interval are
// taken, it neither locks nor allocates.
func (m *Monitor) DropUnroutable(topic []byte) {
	m.drops[DropUnroutable].total.Add(1)
	if !m.unroutable.isFull.Load() {
		m.sampleUnroutableTopic(topic)
	}
}

// UnroutableTopics returns up to maxSampleTopics topics of recent unroutable
// messages, oldest first.
func (m *Monitor) UnroutableTopics() []string {
	s := &m.unroutable
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.topics)
}

func (m *Monitor) sampleUnroutableTopic(topic []byte) {
	// TruncateText needs one byte past maxTextBytes to see that it must truncate.
	sample := TruncateText(string(topic[:min(len(topic), maxTextBytes+1)]))
	s := &m.unroutable
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sampleCount == 0 {
		time.AfterFunc(sampleInterval, m.endSampleInterval)
		m.scheduleUnroutableLog()
	}
	s.sampleCount++
	s.isFull.Store(s.sampleCount >= samplesPerInterval)
	if !slices.Contains(s.topics, sample) {
		s.topics = append(s.topics[max(len(s.topics)+1-maxSampleTopics, 0):], sample)
	}
}

func (m *Monitor) endSampleInterval() {
	s := &m.unroutable
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sampleCount = 0
	s.isFull.Store(false)
	m.scheduleUnroutableLog()
}

// scheduleUnroutableLog requires m.unroutable.mu.
func (m *Monitor) scheduleUnroutableLog() {
	s := &m.unroutable
	if !s.isLogPending {
		s.isLogPending = true
		time.AfterFunc(max(time.Until(s.nextLogTime), dropLogDelay), m.logUnroutable)
	}
}

func (m *Monitor) logUnroutable() {
	s := &m.unroutable
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isLogPending = false
	count := m.drops[DropUnroutable].takeUnlogged()
	if count == 0 {
		return
	}
	s.nextLogTime = time.Now().Add(unroutableLogInterval)
	m.Log.Warn().Stringer("reason", DropUnroutable).Uint64("messages", count).Strs("sample_topics", s.topics).
		Msg("dropped messages that matched no subscription, queue or uplink")
}
