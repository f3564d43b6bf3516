package uplink

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// rescanDelayFactor times the duration of a scan passes before the next one, since each
// reads the whole backlog.
const rescanDelayFactor = 20

// topicProber runs when the retryBuffer is full. It scans the rest of the backlog and
// sends a copy of each topic's first message, to find out whether any topic is routable.
// If none is, the upstream has no subscribers yet, and all messages keep their order.
//
// It outlives a sender, because a probe may end the publisher.
type topicProber struct {
	cursor *store.Cursor // nil unless a scan is in progress
	// probedTopics has the topic hashes of this scan. It is cleared at maxHeldMessages.
	probedTopics map[uint64]bool
	startedAt    time.Time
	// rescanAt is set once the scan has reached the end of the backlog.
	rescanAt time.Time
	// deliveredOffsets are those of the accepted probes, which are not sent again.
	deliveredOffsets map[uint64]bool
}

// findNextProbe reads the next probe after the held messages into m, as outbox.take does.
func (p *topicProber) findNextProbe(u *Uplink, held *retryBuffer, m *message.Message, offsetLimit uint64) (probe inflightMessage, shared *message.Shared) {
	o := &u.outbox
	o.Lock()
	defer o.Unlock()
	if p.cursor == nil {
		p.cursor = o.backlog.NewCursor(held.highestOffset + 1)
		p.probedTopics = map[uint64]bool{}
		p.startedAt, p.rescanAt = time.Now(), time.Time{}
	}
	now := u.set.Scheduler.Now()
	for item := p.cursor.Peek(); item != nil && item.Offset() < offsetLimit; item = p.cursor.Peek() {
		candidate := item.Message()
		probe = inflightMessage{outboxItem: outboxItem{*item, candidate.Arrived}, topicHash: hashTopic(candidate.Topic), isProbe: true}
		isKnown := p.probedTopics[probe.topicHash] || held.topics[probe.topicHash] != 0 || p.deliveredOffsets[item.Offset()] || u.rejected.contains(&probe)
		if !isKnown && item.Offset() > held.highestOffset && !o.isExpired(&candidate.Message, now) {
			shared = candidate.AddRef()
			o.readMessage(m, &probe.outboxItem, shared)
		}
		p.cursor.Advance()
		if shared != nil {
			return probe, shared
		}
	}
	if p.rescanAt.IsZero() && p.cursor.AtEnd() {
		p.rescanAt = time.Now().Add(rescanDelayFactor * time.Since(p.startedAt))
	}
	return probe, nil
}

func (p *topicProber) markProbed(probe *inflightMessage) {
	if len(p.probedTopics) >= maxHeldMessages {
		clear(p.probedTopics)
	}
	p.probedTopics[probe.topicHash] = true
}

func (p *topicProber) markDelivered(probe *inflightMessage) {
	if p.deliveredOffsets == nil {
		p.deliveredOffsets = map[uint64]bool{}
	}
	p.deliveredOffsets[probe.item.Offset()] = true
}

// takeDelivered reports, once, that m was already delivered as a probe.
func (p *topicProber) takeDelivered(m *inflightMessage) bool {
	isDelivered := p.deliveredOffsets[m.item.Offset()]
	delete(p.deliveredOffsets, m.item.Offset())
	return isDelivered
}

// rewindScan moves the cursor back to probes that got no result.
func (p *topicProber) rewindScan(o *outbox, probes []inflightMessage) {
	if p.cursor == nil {
		return
	}
	for _, probe := range probes {
		delete(p.probedTopics, probe.topicHash)
	}
	o.Lock()
	defer o.Unlock()
	p.cursor.Seek(probes[0].item.Offset())
}

// isRescanDue reports whether to scan again, since a topic may have become routable.
func (p *topicProber) isRescanDue() bool { return !p.rescanAt.IsZero() && time.Now().After(p.rescanAt) }

func (p *topicProber) stopScan(o *outbox) {
	if p.cursor == nil {
		return
	}
	o.Lock()
	defer o.Unlock()
	p.cursor.ReleaseCache()
	p.cursor, p.probedTopics = nil, nil
}
