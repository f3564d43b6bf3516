package session

import (
	"math"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Limits bound a session and its backlog, or a shared group's backlog. A field with math.MaxInt64 sets no bound.
type Limits struct {
	// Expires limits the offline time of a session. It and TTL are in milliseconds.
	Expires, TTL, MaxLength, MaxBytes int64
	// RejectNew refuses new messages at the bound, instead of dropping the oldest.
	RejectNew bool
}

func (s *Session) loadLimits() { s.delivery.limits = s.registry.Host.Limits(s.clientID) }

// ApplyLimits reloads the limits of every session and group from the host.
func (r *Registry) ApplyLimits() {
	for _, s := range r.listSessions() {
		s.mu.Lock()
		s.scheduleOfflineTimer()
		s.reloadBacklog()
		if ds := s.delivery; ds != nil && ds.backlog != nil {
			s.loadLimits()
			ds.isRemovingExpired = ds.limits != nil
			(*backlogOwner)(s).Dispatch()
		}
		s.mu.Unlock()
	}
	r.routingMu.RLock()
	defer r.routingMu.RUnlock()
	for _, g := range r.groups {
		g.Lock()
		g.limits, g.isRemovingExpired = r.Host.Limits(g.filter), true
		g.Dispatch()
		g.Unlock()
	}
}

// wouldExceed reports whether b would exceed the limits after adding messages and
// bytes.
func (l *Limits) wouldExceed(b *store.Backlog, messages, bytes int64) bool {
	return b.Len()+messages > l.MaxLength || b.Bytes()+bytes > l.MaxBytes
}

// requiresHeadDrop reports whether b is over a limit that drops its oldest message.
func (l *Limits) requiresHeadDrop(b *store.Backlog) bool {
	return l != nil && !l.RejectNew && l.wouldExceed(b, 0, 0)
}

func (l *Limits) rejectsMessage(b *store.Backlog, m *message.Message) bool {
	return l != nil && l.RejectNew && l.wouldExceed(b, 1, int64(len(m.Payload)))
}

// getMessageExpiry returns when the publisher's time to live ends, or zero. It no
// longer applies after the first delivery attempt [MQTT-3.3.2-5] [MQTT-4.3.3-7].
func getMessageExpiry(m *message.Message, options deliveryOptions) clock.Time {
	if options.packetID() != 0 {
		return 0
	}
	return m.Expires
}

// getDeadline is when a message in the backlog expires, or zero.
func (ds *deliveryState) getDeadline(m *message.Message, options deliveryOptions) clock.Time {
	return ds.limits.applyTTL(m, getMessageExpiry(m, options))
}

// applyTTL returns the earlier of messageExpiry and the end of the policy's TTL. Zero
// means never.
func (l *Limits) applyTTL(m *message.Message, messageExpiry clock.Time) clock.Time {
	if l == nil || l.TTL == math.MaxInt64 {
		return messageExpiry
	}
	return clock.Earlier(messageExpiry, m.Arrived+clock.Time(l.TTL))
}
