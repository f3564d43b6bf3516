package session

import "github.com/wrenmq/wrenmq/internal/store"

// This file applies a client's acknowledgements to its messages in flight.

// HandlePubacks completes the QoS 1 messages with the given packet ids. It ignores
// other ids.
func (s *Session) HandlePubacks(packetIDs []uint16) {
	s.applyAcknowledgements(func(c *deliveryContext) {
		for _, id := range packetIDs {
			if im := s.findInflight(id); im != nil && im.options.qos() == 1 {
				s.completeInflight(c, im)
			}
		}
	})
}

// PubrecResponse is the packet that the connection must send in response to a PUBREC.
type PubrecResponse uint8

// The responses to a PUBREC.
const (
	// RespondPubrel requires a PUBREL [MQTT-4.3.3-4].
	RespondPubrel PubrecResponse = iota
	// RespondPubrelNotFound requires a PUBREL with the reason Packet Identifier not found.
	RespondPubrelNotFound
	// RespondNothing requires no packet.
	RespondNothing
)

// HandlePubrec processes a PUBREC; refused is set if it has a failure code. The PUBREL
// must wait until the returned position is synced.
func (s *Session) HandlePubrec(packetID uint16, refused bool) (response PubrecResponse, at store.Position) {
	s.applyAcknowledgements(func(c *deliveryContext) {
		im := s.findInflight(packetID)
		switch isInflight := im != nil && im.options.qos() == 2; {
		case refused: // [MQTT-4.4.0-2]
			response = RespondNothing
			if isInflight {
				s.completeInflight(c, im)
			}
		case isInflight && !im.released:
			at = s.markReleased(c, im)
		case isInflight && s.stored:
			at = s.registry.Store.LastDurablePosition()
		case isInflight:
		case s.delivery != nil && (s.delivery.resending || s.delivery.window.find(packetID) != nil):
			// Some clients repeat a PUBREC as soon as they reconnect. After a PUBREL they would
			// treat the PUBLISH that is still to be resent as a new message.
			response = RespondNothing
		default:
			response = RespondPubrelNotFound
		}
	})
	return response, at
}

// HandlePubcomp completes the QoS 2 message with packetID, if its PUBREC was received.
func (s *Session) HandlePubcomp(packetID uint16) {
	s.applyAcknowledgements(func(c *deliveryContext) {
		if im := s.findInflight(packetID); im != nil && im.released {
			s.completeInflight(c, im)
		}
	})
}

// applyAcknowledgements calls apply with the session locked, and then fills the freed
// window slots.
func (s *Session) applyAcknowledgements(apply func(*deliveryContext)) {
	c := acquireDeliveryContext()
	s.mu.Lock()
	apply(c)
	s.dispatch(c)
	s.mu.Unlock()
	settleSharedItems(c.completedSharedItems, false)
	clear(c.completedSharedItems)
	c.completedSharedItems = c.completedSharedItems[:0]
	c.release(s.registry.Monitor)
}

// findInflight returns the message that was sent with packetID, or nil.
func (s *Session) findInflight(packetID uint16) *inflightMessage {
	if s.delivery != nil {
		if im := s.delivery.window.find(packetID); im != nil && !im.staged {
			return im
		}
	}
	return nil
}

// completeInflight removes im from the window permanently. The caller must then call
// dispatch.
func (s *Session) completeInflight(c *deliveryContext, im *inflightMessage) {
	switch im.source {
	case sourceBacklog:
		c.completedItems = append(c.completedItems, im.item)
	case sourceGroup:
		c.completedSharedItems = append(c.completedSharedItems, sharedItem{im.member, im.item})
	case sourceReplay:
		s.delivery.releaseRetained(im)
	}
	if s.stored && im.hasReleaseRecord() {
		s.registry.Store.Delete(packetKey(store.KindOutboundQoS2, s.id, im.options.packetID()))
	}
	s.delivery.window.remove(im)
}

func (im *inflightMessage) hasReleaseRecord() bool {
	return im.options.qos() == 2 && im.source != sourceBacklog
}

func (ds *deliveryState) releaseRetained(im *inflightMessage) {
	ds.retainedBytes -= im.retained.Size()
	im.retained.Release()
}

// markReleased replaces the message of a QoS 2 delivery with a record of its packet
// id, so that the PUBLISH is never resent [MQTT-4.3.3-6].
func (s *Session) markReleased(c *deliveryContext, im *inflightMessage) store.Position {
	ds := s.delivery
	switch im.source {
	case sourceBacklog:
		ds.backlog.RemoveIn(&c.tx, im.item)
	case sourceReplay:
		ds.releaseRetained(im)
	}
	if key := packetKey(store.KindOutboundQoS2, s.id, im.options.packetID()); s.isPersistent() && im.source == sourceBacklog {
		c.tx.Create(key, nil)
	} else if s.isPersistent() {
		c.tx.Set(key, nil)
	}
	ds.window.lastSequence++ // PUBRELs are resent in the order of their PUBRECs
	*im = inflightMessage{options: im.options, sequence: ds.window.lastSequence, released: true}
	return s.registry.Store.Commit(&c.tx)
}

// deletePacketIDRecords deletes the records of both directions' QoS 2 packet ids.
func (ds *deliveryState) deletePacketIDRecords(tx *store.Tx, session store.ID) {
	for id := range ds.receipts {
		tx.Delete(packetKey(store.KindInboundQoS2, session, id))
	}
	for _, im := range ds.window.listInOrder() {
		tx.Delete(packetKey(store.KindOutboundQoS2, session, im.options.packetID()))
	}
	for _, replay := range ds.replays {
		for _, r := range replay.ready {
			if r.options.qos() == 2 && r.options.packetID() != 0 {
				tx.Delete(packetKey(store.KindOutboundQoS2, session, r.options.packetID()))
			}
		}
	}
}
