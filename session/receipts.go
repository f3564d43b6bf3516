package session

import (
	"github.com/wrenmq/wrenmq/internal/store"
)

// HasReceipt reports whether an inbound QoS 2 message with packetID was accepted and
// not yet released, which makes another one a duplicate [MQTT-4.3.3-10]. The
// duplicate's PUBREC must wait for Store.LastDurablePosition.
func (s *Session) HasReceipt(packetID uint16) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hasReceipt(packetID)
}

func (s *Session) hasReceipt(packetID uint16) (ok bool) {
	if s.delivery != nil {
		_, ok = s.delivery.receipts[packetID]
	}
	return ok
}

// AddReceipt records that tx publishes the inbound QoS 2 message with packetID. Call
// it before the message is pushed to any destination.
func (s *Session) AddReceipt(tx *store.Tx, packetID uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.insertReceipt(packetID)
	if s.isPersistent() {
		tx.DelayDeliveryUntilSync()
		tx.Create(packetKey(store.KindInboundQoS2, s.id, packetID), nil)
	}
}

func (s *Session) insertReceipt(packetID uint16) {
	ds := s.ensureDeliveryState()
	if ds.receipts == nil {
		ds.receipts = map[uint16]struct{}{}
	}
	ds.receipts[packetID] = struct{}{}
}

// RemoveReceipt processes a PUBREL [MQTT-4.3.3-12]. The PUBCOMP must wait until the
// returned position is synced.
func (s *Session) RemoveReceipt(packetID uint16) (at store.Position, existed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	existed = s.hasReceipt(packetID)
	if existed {
		delete(s.delivery.receipts, packetID)
		s.releaseIfIdle()
	}
	switch st := s.registry.Store; {
	case s.stored && existed:
		at = st.Delete(packetKey(store.KindInboundQoS2, s.id, packetID))
	case s.stored:
		at = st.LastDurablePosition()
	}
	return at, existed
}
