package session

import (
	"cmp"
	"math"
	"slices"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
)

// MaxWindow is the most messages that a session has in flight.
const MaxWindow = 1 << 14

// deliveryOptions packs a delivery's QoS, flags and, once allocated, packet id. It is
// stored as the Mark of a backlog item.
type deliveryOptions uint32

const (
	optionQoSMask deliveryOptions = 3
	optionRetain  deliveryOptions = 1 << 2
	optionShared  deliveryOptions = 1 << 3 // the message was moved from a shared group

	packetIDShift = 4
)

func newDeliveryOptions(qos uint8, retain bool) deliveryOptions {
	if retain {
		return deliveryOptions(qos) | optionRetain
	}
	return deliveryOptions(qos)
}

func (m deliveryOptions) qos() uint8       { return uint8(m & optionQoSMask) }
func (m deliveryOptions) packetID() uint16 { return uint16(m >> packetIDShift) }

func (m deliveryOptions) withPacketID(id uint16) deliveryOptions {
	return m&(1<<packetIDShift-1) | deliveryOptions(id)<<packetIDShift
}

// messageSource says which field of an inflightMessage references the message.
type messageSource uint8

const (
	sourceNone    messageSource = iota // none: the message is never resent
	sourceBacklog                      // item
	sourceGroup                        // item, of member's group
	sourceReplay                       // retained
)

// inflightMessage is a QoS 1 or 2 message that is not acknowledged yet.
type inflightMessage struct {
	item     store.Item
	member   *member
	retained *message.Shared
	sequence uint64
	options  deliveryOptions // zero in a free slot
	source   messageSource
	saved    bool // the store has its packet id
	staged   bool // the PUBLISH waits for the fsync of the packet id
	released bool // the PUBREC was received and the PUBCOMP is pending
}

// inflightWindow indexes a session's in-flight messages by packet id. The low bits of
// an id select its slot; new ids are allocated so that their slot is free.
type inflightWindow struct {
	slots        []inflightMessage // the length is a power of two
	count        int
	lastSequence uint64
	// unsavedIDCount is how many of the last ids may be missing from the store.
	unsavedIDCount int
}

func (w *inflightWindow) slot(id uint16) *inflightMessage { return &w.slots[int(id)&(len(w.slots)-1)] }

// find returns the message with packet id id, or nil.
func (w *inflightWindow) find(id uint16) *inflightMessage {
	if w.count > 0 {
		if im := w.slot(id); im.options.packetID() == id {
			return im
		}
	}
	return nil
}

// add inserts a message. It keeps the packet id in options if that is set and free,
// and otherwise allocates the next free id after *last [MQTT-4.3.2-1]. It invalidates
// earlier pointers into the window.
func (w *inflightWindow) add(options deliveryOptions, last *uint16) *inflightMessage {
	if 4*w.count >= 3*len(w.slots) {
		w.grow()
	}
	id := options.packetID()
	if id == 0 || w.find(id) != nil {
		for id = *last + 1; id == 0 || w.slot(id).options != 0; {
			id++
		}
		w.unsavedIDCount, *last = min(w.unsavedIDCount+int(id-*last), math.MaxUint16), id
	}
	for w.slot(id).options != 0 {
		w.grow()
	}
	im := w.slot(id)
	w.count++
	w.lastSequence++
	im.options, im.sequence = options.withPacketID(id), w.lastSequence
	return im
}

func (w *inflightWindow) grow() {
	old := w.slots
	w.slots = make([]inflightMessage, max(2*len(old), 4))
	for i := range old {
		if im := &old[i]; im.options != 0 {
			*w.slot(im.options.packetID()) = *im
		}
	}
}

func (w *inflightWindow) remove(im *inflightMessage) {
	*im = inflightMessage{}
	w.count--
}

// listInOrder returns the in-flight messages, oldest first.
func (w *inflightWindow) listInOrder() []*inflightMessage {
	messages := make([]*inflightMessage, 0, w.count)
	for i := 0; len(messages) < w.count; i++ {
		if w.slots[i].options != 0 {
			messages = append(messages, &w.slots[i])
		}
	}
	slices.SortFunc(messages, func(a, b *inflightMessage) int { return cmp.Compare(a.sequence, b.sequence) })
	return messages
}
