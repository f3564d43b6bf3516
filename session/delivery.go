package session

import (
	"slices"
	"sync"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// deliveryState is the part of a session that exists only while messages are queued or
// in flight. Session.mu guards it.
//
// An outbound message is taken from the backlog or a retained replay and added to the
// window. QoS 2 for a persistent session is then staged until its packet id is synced.
// A PUBACK completes QoS 1; a PUBREC marks QoS 2 as released, and a PUBCOMP completes
// it. A disconnect requeues every message that is not released.
type deliveryState struct {
	window inflightWindow

	backlog *store.Backlog
	limits  *Limits // nil if there are none
	// consumedCount is the number of items taken from the backlog, minus those requeued.
	consumedCount int64
	timer         clock.Timer
	maintenanceAt clock.Time

	staged           []stagedDelivery
	replays          []*retainedReplay
	completedReplays []*subscription // fully sent, but still stored as retainedPending
	// stagedBytes is the size of the staged messages, and retainedBytes that of the
	// retained messages in flight.
	stagedBytes, retainedBytes int
	startedReplaySequence      uint64 // the highest argument of StartReplays

	blockedMembers []*member           // memberships whose groups found no capacity in this session
	receipts       map[uint16]struct{} // inbound QoS 2 packet ids

	// resending is set while messages that have a packet id may still wait.
	resending            bool
	awaitingSync         bool // Store.Await is registered for the staged deliveries
	maintenanceScheduled bool // the timer fires within maintenanceDelay
	isRemovingExpired    bool // expired messages are being removed
	purging              bool // the whole backlog is to be discarded
}

var deliveryStatePool = sync.Pool{New: func() any { return new(deliveryState) }}

// ensureDeliveryState returns s.delivery, which it allocates if needed.
func (s *Session) ensureDeliveryState() *deliveryState {
	if s.delivery == nil {
		s.delivery = deliveryStatePool.Get().(*deliveryState)
	}
	return s.delivery
}

// releaseIfIdle returns s.delivery to the pool if it is empty.
func (s *Session) releaseIfIdle() {
	ds := s.delivery
	if s.link == nil && ds.backlog != nil {
		s.unloadBacklog()
	}
	if ds.window.count > 0 || ds.backlog != nil || len(ds.replays)+len(ds.completedReplays)+len(ds.blockedMembers)+len(ds.receipts) > 0 {
		return
	}
	*ds = deliveryState{window: inflightWindow{slots: ds.window.slots}, receipts: ds.receipts}
	s.delivery = nil
	deliveryStatePool.Put(ds)
}

func (ds *deliveryState) queuedCount() int64 {
	if ds.backlog == nil {
		return 0
	}
	return ds.backlog.Len()
}

// hasPendingMessages reports whether a new message would overtake an older one.
func (ds *deliveryState) hasPendingMessages() bool {
	return ds.queuedCount() > 0 || len(ds.replays) > 0 || len(ds.staged) > 0
}

func (s *Session) allocateInflight(options deliveryOptions) *inflightMessage {
	return s.ensureDeliveryState().window.add(options, &s.lastPacketID)
}

// backlogOwner adapts a Session to store.Owner and store.Waker.
type backlogOwner Session

func (o *backlogOwner) Lock()   { o.mu.Lock() }
func (o *backlogOwner) Unlock() { o.mu.Unlock() }

func (o *backlogOwner) Dispatch() {
	c := acquireDeliveryContext()
	(*Session)(o).dispatch(c)
	c.release(o.registry.Monitor)
}

// Wake is called after the fsync that the staged deliveries wait for.
func (o *backlogOwner) Wake() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.delivery != nil {
		o.delivery.awaitingSync = false
	}
	o.Dispatch()
}

// maxBufferedBytes limits a session's staged messages and, separately, its retained
// messages in flight. A single message may exceed it.
const maxBufferedBytes = 256 << 10

// stagedDelivery is a QoS 2 message for a persistent session that waits for the fsync
// of its packet id. If it were sent earlier, a crash could deliver it again with
// another id.
type stagedDelivery struct {
	message      *message.Shared
	sub          *subscription
	syncPosition store.Position
	packetID     uint16
	dup          bool
}

// outgoingMessage has been taken from a backlog or a retained replay, and is not in
// flight yet.
type outgoingMessage struct {
	item    store.Item
	message *message.Shared // one reference is owned
	sub     *subscription   // the requesting subscription, if the message is retained
	options deliveryOptions
	source  messageSource
}

// Resume sends pending messages. Call it whenever the link is woken.
func (s *Session) Resume() {
	s.mu.Lock()
	idle := s.delivery == nil
	if !idle {
		(*backlogOwner)(s).Dispatch()
	}
	s.mu.Unlock()
	if !idle {
		s.unblockMembers()
	}
}

// dispatch sends messages until the link is congested or the window is full, and then
// applies the backlog's limits. s.mu is held.
func (s *Session) dispatch(c *deliveryContext) {
	ds := s.delivery
	if ds == nil {
		return
	}
	if s.started {
		s.sendStaged(c)
		for !s.link.Congested() && s.sendNext(c) {
			continue
		}
		s.awaitStaged()
	}
	s.trimBacklog(c)
	if len(c.completedItems) > 0 {
		ds.backlog.Remove(c.completedItems...)
		clear(c.completedItems)
		c.completedItems = c.completedItems[:0]
	}
	ds.resending = ds.resending && ds.hasPendingMessages()
	if len(ds.completedReplays) > 0 {
		s.saveCompletedReplays()
	}
	if len(ds.blockedMembers) > 0 && s.hasSharedCapacity() {
		s.link.Wake()
	}
	if ds.backlog != nil && ds.backlog.Idle() {
		s.scheduleMaintenance()
	}
	s.releaseIfIdle()
}

func (s *Session) sendNext(c *deliveryContext) bool {
	ds := s.delivery
	if len(ds.replays) > 0 && (ds.consumedCount >= ds.replays[0].backlogOffset || ds.queuedCount() == 0) {
		return s.sendRetained(c)
	}
	if ds.backlog == nil {
		return false
	}
	it := ds.backlog.Peek()
	if it == nil || !s.canStartDelivery(deliveryOptions(it.Mark)) {
		return false
	}
	s.startDelivery(c, s.takeFromBacklog())
	return true
}

// takeFromBacklog takes the item that Backlog.Peek has just returned.
func (s *Session) takeFromBacklog() outgoingMessage {
	ds := s.delivery
	m := ds.backlog.Peek().Message().AddRef()
	it := ds.backlog.Take()
	ds.consumedCount++
	return outgoingMessage{item: it, message: m, options: deliveryOptions(it.Mark), source: sourceBacklog}
}

func (s *Session) requiresStaging(options deliveryOptions) bool {
	return options.qos() == 2 && s.isPersistent()
}

// canStartDelivery reports whether the next message, with these options, can be sent
// or staged now.
func (s *Session) canStartDelivery(options deliveryOptions) bool {
	ds := s.delivery
	if len(ds.staged) > 0 && (!s.requiresStaging(options) || ds.stagedBytes >= maxBufferedBytes) {
		return false
	}
	return options.qos() == 0 || ds.window.count < int(s.windowSize) // [MQTT-3.3.4-9]
}

func (s *Session) startDelivery(c *deliveryContext, o outgoingMessage) {
	ds, m := s.delivery, &o.message.Message
	deadline := getMessageExpiry(m, o.options)
	if o.source == sourceBacklog {
		deadline = ds.getDeadline(m, o.options)
	}
	if deadline != 0 && s.registry.Scheduler.Now() > deadline {
		s.discardOutgoing(c, o, monitor.DropExpired)
		return
	}
	defer o.message.Release()
	if o.options.qos() == 0 {
		s.sendQueued(c, o.message, o.sub, o.options, false)
		if o.source == sourceBacklog {
			c.completedItems = append(c.completedItems, o.item)
		}
		return
	}

	// After a crash it is unknown whether a QoS 1 message was sent [MQTT-3.3.1-1].
	resent := o.options.packetID() != 0
	dup := resent || o.options.qos() == 1 && o.item.Recovered()
	ds.resending = ds.resending && resent
	im := s.addInflight(o)
	if s.requiresStaging(im.options) {
		im.staged = true
		ds.stagedBytes += m.Size()
		ds.staged = append(ds.staged, stagedDelivery{o.message.AddRef(), o.sub, s.savePacketID(im), im.options.packetID(), dup})
	} else if !s.sendQueued(c, o.message, o.sub, im.options, dup) {
		s.abortInflight(c, im, dup)
	}
}

// addInflight adds o to the window.
func (s *Session) addInflight(o outgoingMessage) *inflightMessage {
	im := s.allocateInflight(o.options)
	im.item, im.saved = o.item, im.options == o.options
	im.item.Mark = uint32(im.options)
	if o.source == sourceBacklog {
		im.source = sourceBacklog
	} else if s.isPersistent() {
		im.source, im.retained = sourceReplay, o.message.AddRef()
		s.delivery.retainedBytes += o.message.Size()
	}
	return im
}

// sendQueued sends a message from a backlog or replay, or counts it as dropped.
func (s *Session) sendQueued(c *deliveryContext, shared *message.Shared, sub *subscription, options deliveryOptions, dup bool) bool {
	m := &shared.Message
	if sub != nil {
		c.matched = append(c.matched[:0], sub)
		c.prepareDelivery(m, m.Topic, c.matched)
	} else {
		s.prepareQueuedDelivery(c, m, options)
	}
	if m.Expires != 0 {
		c.Now = s.registry.Scheduler.Now()
	}
	refused, sent := c.send(s.link, shared, options, dup)
	if !sent {
		s.countDrops(refused, 1)
	}
	return sent
}

// discardOutgoing drops o instead of sending it.
func (s *Session) discardOutgoing(c *deliveryContext, o outgoingMessage, reason monitor.DropReason) {
	defer o.message.Release()
	s.countDrops(reason, 1)
	if o.options.packetID() != 0 {
		s.abortInflight(c, s.addInflight(o), true)
	} else if o.source == sourceBacklog {
		c.completedItems = append(c.completedItems, o.item)
	}
}

// abortInflight completes im as if it had been delivered [MQTT-3.1.2-25]. If the client
// may hold its QoS 2 packet id, it is sent a PUBREL; otherwise it would treat the next
// message with that id as a duplicate.
func (s *Session) abortInflight(c *deliveryContext, im *inflightMessage, sentBefore bool) {
	if im.options.qos() < 2 || !sentBefore {
		s.completeInflight(c, im)
		return
	}
	s.markReleased(c, im)
	if s.started {
		s.link.SendPubrel(im.options.packetID())
	}
}

// savePacketID stores the packet id of a QoS 2 message, and returns the journal
// position that its PUBLISH must wait for.
func (s *Session) savePacketID(im *inflightMessage) store.Position {
	st := s.registry.Store
	if im.source == sourceReplay {
		// A restart replays retained messages from the beginning, so the record only has to
		// release the packet id.
		im.saved = true
		return st.Set(packetKey(store.KindOutboundQoS2, s.id, im.options.packetID()), nil)
	}
	s.savePacketIDs()
	return st.LastDurablePosition()
}

// savePacketIDs stores the packet ids of all in-flight backlog items, oldest first.
// Items with an id therefore always precede those without, and after a restart no new
// id is allocated before the stored ones are back in the window.
func (s *Session) savePacketIDs() {
	ds := s.delivery
	for n := min(len(ds.window.slots), ds.window.unsavedIDCount); n > 0; n-- {
		if im := ds.window.slot(s.lastPacketID - uint16(n-1)); im.source == sourceBacklog && !im.saved {
			im.saved = true
			ds.backlog.SaveMark(&im.item)
		}
	}
	ds.window.unsavedIDCount = 0
}

func (s *Session) sendStaged(c *deliveryContext) {
	ds, n := s.delivery, 0
	for ; n < len(ds.staged) && s.registry.Store.Synced(ds.staged[n].syncPosition); n++ {
		d := ds.staged[n]
		im := ds.window.find(d.packetID)
		im.staged = false
		if !s.sendQueued(c, d.message, d.sub, im.options, d.dup) {
			s.abortInflight(c, im, d.dup)
		}
		ds.stagedBytes -= d.message.Size()
		d.message.Release()
	}
	if n > 0 {
		ds.staged = slices.Delete(ds.staged, 0, n)
	}
}

func (s *Session) awaitStaged() {
	if ds := s.delivery; len(ds.staged) > 0 && !ds.awaitingSync {
		ds.awaitingSync = true
		s.registry.Store.Await(ds.staged[len(ds.staged)-1].syncPosition, (*backlogOwner)(s))
	}
}

// requeueInflight returns the in-flight messages to their sources after a disconnect.
// Only the packet ids that await a PUBCOMP stay in the window. It returns the items of
// shared groups, which the caller requeues once s.mu is released.
func (s *Session) requeueInflight() (shared []sharedItem) {
	ds := s.delivery
	if ds == nil {
		return nil
	}
	for _, d := range ds.staged {
		d.message.Release()
	}
	ds.staged, ds.stagedBytes = nil, 0
	if s.isPersistent() {
		s.savePacketIDs()
	}
	var items []store.Item
	var unsent []*retainedReplay
	for _, im := range ds.window.listInOrder() {
		switch {
		case im.released:
			continue
		case im.source == sourceBacklog:
			items = append(items, im.item)
		case im.source == sourceGroup:
			shared = append(shared, sharedItem{im.member, im.item})
		case im.source == sourceReplay:
			unsent = appendForResend(unsent, int64(len(items)), im)
		}
		ds.window.remove(im)
	}
	ds.consumedCount -= int64(len(items))
	for _, replay := range unsent {
		replay.backlogOffset += ds.consumedCount
	}
	ds.replays, ds.retainedBytes = append(unsent, ds.replays...), 0
	ds.resending = true
	if ds.window.count == 0 {
		ds.window.slots = nil
	}
	if ds.backlog != nil {
		ds.backlog.Requeue(items...)
		ds.backlog.ReleaseCache()
		s.scheduleMaintenance()
	}
	s.releaseIfIdle()
	return shared
}
