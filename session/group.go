package session

import (
	"slices"
	"sync"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// group is a shared subscription. Messages wait in the group's backlog, not in a
// member's, until a connected member has capacity. The embedded mutex guards all
// fields and all members.
type group struct {
	sync.Mutex
	registry *Registry
	filter   string // with its "$share/name/"
	id       store.ID
	backlog  *store.Backlog
	limits   *Limits // nil if there are none
	members  map[*subscription]*member
	// readyHead and readyTail link the members that may have capacity.
	readyHead, readyTail *member
	memberCountByQoS     [3]int // members
	persistentCount      int    // members whose session is stored
	offlineCount         int    // members that were found offline
	leaveCount           int    // members removed since pruneReadyList last rebuilt the list
	stored               bool

	timer             clock.Timer // starts a sweep
	sweepScheduled    bool        // the timer fires within maintenanceDelay
	isRemovingExpired bool        // expired messages are being removed

	// Reusable buffers.
	tx         store.Tx
	itemBuffer []store.Item
}

// member is one session's membership of a group. It is either in the group's ready
// list or in its session's blockedMembers.
type member struct {
	group            *group
	sub              *subscription
	next             *member
	inflightCount    int
	qos              uint8
	offline, removed bool
}

// sharedItem is a group's message that is in flight to a member.
type sharedItem struct {
	member *member
	item   store.Item
}

// newGroup adds a group without members. r.routingMu is held.
func (r *Registry) newGroup(filter string, id store.ID) *group {
	g := &group{registry: r, filter: filter, id: id, limits: r.Host.Limits(filter), members: map[*subscription]*member{}}
	g.backlog = r.Store.OpenBacklog(id, g)
	r.groups[filter] = g
	r.groupFilters.Insert(topicFilter(filter), g)
	r.generation.Add(1)
	return g
}

// joinGroup makes sub a member, or updates its QoS. r.routingMu is held.
func (r *Registry) joinGroup(sub *subscription) {
	g := r.groups[sub.filter]
	if g == nil {
		g = r.newGroup(sub.filter, r.Store.NewIDs(1))
	}
	g.Lock()
	defer g.Unlock()
	m := g.members[sub]
	if m != nil {
		g.memberCountByQoS[m.qos]--
	} else {
		m = &member{group: g, sub: sub}
		g.members[sub] = m
		g.addReadyMember(m)
		if sub.session.stored {
			g.persistentCount++
		}
	}
	m.qos = sub.qos
	g.memberCountByQoS[m.qos]++
	if g.persistentCount > 0 && !g.stored {
		g.stored = true
		r.Store.Set(g.recordKey(), varint.AppendBytes(nil, g.filter))
	}
	g.Dispatch()
}

// leaveGroup removes sub from its group, which ends with its last member. r.routingMu
// is held.
func (r *Registry) leaveGroup(tx *store.Tx, sub *subscription) {
	g := r.groups[sub.filter]
	g.Lock()
	defer g.Unlock()
	m := g.members[sub]
	delete(g.members, sub)
	g.setMemberOffline(m, false)
	m.removed = true
	g.memberCountByQoS[m.qos]--
	if sub.session.stored {
		g.persistentCount--
	}
	if len(g.members) == 0 {
		g.terminate(tx)
	} else {
		g.pruneReadyList()
		g.Dispatch()
	}
}

// pruneReadyList unlinks removed members from the ready list once as many have been
// removed as remain, which amortizes the scan.
func (g *group) pruneReadyList() {
	g.leaveCount++
	if g.leaveCount < len(g.members) {
		return
	}
	m := g.readyHead
	g.readyHead = nil
	g.readyTail = nil
	g.leaveCount = 0
	for m != nil {
		next := m.next
		g.addReadyMember(m)
		m = next
	}
}

func (g *group) terminate(tx *store.Tx) {
	r := g.registry
	delete(r.groups, g.filter)
	r.groupFilters.Remove(topicFilter(g.filter), g)
	r.generation.Add(1)
	if g.stored {
		tx.Delete(g.recordKey())
	}
	r.Monitor.Drop(monitor.DropSessionEnded, g.filter, g.backlog.Len())
	r.Scheduler.Stop(&g.timer)
	g.backlog.DropIn(tx)
}

func (g *group) addReadyMember(m *member) {
	if m.removed {
		return
	}
	m.next = nil
	if g.readyHead == nil {
		g.readyHead = m
	} else {
		g.readyTail.next = m
	}
	g.readyTail = m
}

// popReadyMember removes the first ready member, or the second if that has fewer
// messages in flight. The result is round-robin that favors faster members.
func (g *group) popReadyMember() *member {
	m := g.readyHead
	g.readyHead = m.next
	if g.readyHead != nil && g.readyHead.inflightCount < m.inflightCount {
		g.addReadyMember(m)
		m, g.readyHead = g.readyHead, g.readyHead.next
	}
	return m
}

func (g *group) setMemberOffline(m *member, offline bool) {
	switch {
	case m.removed || m.offline == offline:
	case offline:
		g.offlineCount++
	default:
		g.offlineCount--
	}
	m.offline = offline
}

// admitMessage reports whether the group has capacity for the message.
func (g *group) admitMessage(o *publishRequest) bool {
	g.Lock()
	defer g.Unlock()
	options := newDeliveryOptions(g.limitQoS(o.QoS), false)
	keepOffline, _ := o.getRetention(options)
	isAtMostOnce := options.qos() == 0 && (!keepOffline || g.persistentCount == 0)
	return len(g.members) == 0 || isAtMostOnce || !g.limits.rejectsMessage(g.backlog, o.Message)
}

// limitQoS lowers qos to the highest that a member has subscribed with.
func (g *group) limitQoS(qos uint8) uint8 {
	for qos > 0 && g.memberCountByQoS[qos] == 0 && g.memberCountByQoS[2] == 0 {
		qos--
	}
	return qos
}

func (g *group) pushMessage(c *deliveryContext, o *publishRequest) {
	g.Lock()
	defer g.Unlock()
	if len(g.members) == 0 {
		return
	}
	qos := g.limitQoS(o.QoS)
	options := newDeliveryOptions(qos, o.Retain)
	if qos == 0 && o.canBypassBacklog() && g.backlog.Len() == 0 && g.deliverToMember(c, o.Message, o.retainer, options, false) {
		return
	}
	keepOffline, isDurable := o.getRetention(options)
	keepOffline = keepOffline && g.persistentCount > 0
	switch {
	case qos == 0 && !keepOffline && g.offlineCount == len(g.members):
	case qos == 0 && !keepOffline && isOverloaded(g.backlog):
		g.registry.Monitor.Drop(monitor.DropOverload, g.filter, 1)
	case !o.checkLimits(g.limits, g.backlog, qos == 0 && !keepOffline):
		g.registry.Monitor.Drop(monitor.DropLimit, g.filter, 1)
	case g.backlog.Push(o.tx, uint32(options), isDurable && g.persistentCount > 0):
		g.dispatch(c)
	}
}

// Dispatch implements store.Owner.
func (g *group) Dispatch() {
	c := acquireDeliveryContext()
	g.dispatch(c)
	c.release(g.registry.Monitor)
}

func (g *group) dispatch(c *deliveryContext) {
	for g.readyHead != nil && len(g.members) > 0 {
		it := g.backlog.Peek()
		if it == nil {
			return
		}
		m := it.Message().AddRef()
		deadline := g.limits.applyTTL(&m.Message, m.Expires)
		done := deadline != 0 && g.registry.Scheduler.Now() > deadline
		if done {
			g.dropMessage(monitor.DropExpired, true)
		} else {
			done = g.deliverToMember(c, &m.Message, m, deliveryOptions(it.Mark), true)
		}
		m.Release()
		if !done {
			break
		}
	}
	for len(g.members) > 0 && g.limits.requiresHeadDrop(g.backlog) {
		if g.backlog.Peek() == nil {
			return
		}
		g.dropMessage(monitor.DropLimit, true)
	}
	g.removeExpired()
	if g.offlineCount == len(g.members) && !g.isRemovingExpired {
		g.backlog.ReleaseCache()
	}
}

// removeExpired expires messages even while no member consumes. As in a session, only
// messages at the head of the backlog expire.
func (g *group) removeExpired() {
	scheduler := g.registry.Scheduler
	if !g.isRemovingExpired && !g.sweepScheduled && g.backlog.Len() > 0 && len(g.members) > 0 {
		g.sweepScheduled = true
		scheduler.Set(&g.timer, scheduler.Now().Add(maintenanceDelay), g)
	}
	for g.isRemovingExpired && g.backlog.Len() > 0 {
		it := g.backlog.Peek()
		if it == nil {
			return
		}
		m, now := &it.Message().Message, scheduler.Now()
		if deadline := g.limits.applyTTL(m, m.Expires); deadline == 0 || now <= deadline {
			if deadline != 0 {
				scheduler.Set(&g.timer, max(deadline+1, now.Add(maintenanceDelay)), g)
			}
			break
		}
		g.dropMessage(monitor.DropExpired, true)
	}
	g.isRemovingExpired = false
}

// Timeout implements clock.Target.
func (g *group) Timeout(clock.Time) {
	g.Lock()
	defer g.Unlock()
	g.sweepScheduled, g.isRemovingExpired = false, len(g.members) > 0
	g.Dispatch()
}

func (g *group) dropMessage(reason monitor.DropReason, queued bool) {
	g.registry.Monitor.Drop(reason, g.filter, 1)
	if queued {
		g.backlog.Remove(g.backlog.Take())
	}
}

// deliverToMember sends m, which is the head of the backlog if queued is set, to a
// member with capacity. It reports false if m must wait. If all connected members
// refuse m, it moves to an offline member or is dropped.
func (g *group) deliverToMember(c *deliveryContext, m *message.Message, retainer message.Retainer, options deliveryOptions, queued bool) bool {
	var refusingMembers []*member
	var reason monitor.DropReason
	done := false
	for !done && g.readyHead != nil {
		candidate := g.popReadyMember()
		switch outcome, refused := g.trySend(c, candidate, m, retainer, options, queued); outcome {
		case outcomeSent:
			done = true
			g.addReadyMember(candidate)
		case outcomeRefused:
			refusingMembers, reason = append(refusingMembers, candidate), refused
		case outcomeNoCapacity:
		}
	}
	for _, candidate := range refusingMembers {
		g.addReadyMember(candidate)
	}
	if !done && len(refusingMembers) > 0 && len(refusingMembers)+g.offlineCount >= len(g.members) {
		if !queued || !g.moveToOfflineMember(c, m, options) {
			g.dropMessage(reason, queued)
		}
		return true
	}
	return done
}

// moveToOfflineMember moves m, the first message of the backlog, into the persistent
// session of an offline member that may read it, and reports whether there is one.
// Left in the group, m would block the messages behind it.
func (g *group) moveToOfflineMember(c *deliveryContext, m *message.Message, published deliveryOptions) bool {
	if g.offlineCount == 0 {
		return false
	}
	for sub := range g.members {
		s := sub.session
		s.mu.Lock()
		options := sub.getSharedOptions(published)
		isEligible := s.link == nil && s.isPersistent() && options.qos() > 0 && sub.flags&removed == 0
		if isEligible {
			c.matched = append(c.matched[:0], sub)
			c.prepareDelivery(m, g.registry.getExactTopic(m), c.matched)
			isEligible = s.MayReceive(g.registry.Name, &c.Delivery)
		}
		if isEligible {
			g.moveToSession(c, s, m, options)
		}
		s.mu.Unlock()
		if isEligible {
			g.registry.Store.Commit(&g.tx)
			return true
		}
	}
	return false
}

// getSharedOptions returns the options with which a shared subscription receives a
// message [MQTT-4.8.2-3].
func (sub *subscription) getSharedOptions(published deliveryOptions) deliveryOptions {
	retain := published&optionRetain != 0 && sub.flags&retainAsPublished != 0
	return newDeliveryOptions(min(published.qos(), sub.qos), retain) | optionShared
}

type sendOutcome uint8

const (
	outcomeSent sendOutcome = iota
	outcomeRefused
	outcomeNoCapacity
)

func (g *group) trySend(c *deliveryContext, candidate *member, m *message.Message, retainer message.Retainer, options deliveryOptions, queued bool) (sendOutcome, monitor.DropReason) {
	s := candidate.sub.session
	s.mu.Lock()
	if isUnsubscribed := candidate.sub.flags&removed != 0; isUnsubscribed || !s.hasSharedCapacity() {
		if !isUnsubscribed {
			s.ensureDeliveryState().blockedMembers = append(s.delivery.blockedMembers, candidate)
			g.setMemberOffline(candidate, s.link == nil)
		}
		s.mu.Unlock()
		return outcomeNoCapacity, 0
	}
	options = candidate.sub.getSharedOptions(options)
	if options.qos() == 2 {
		g.moveToSession(c, s, m, options)
		s.mu.Unlock()
		g.registry.Store.Commit(&g.tx)
		return outcomeSent, 0
	}
	defer s.mu.Unlock()

	var im *inflightMessage
	if options.qos() == 1 {
		im = s.allocateInflight(options)
		options = im.options
	}
	c.matched = append(c.matched[:0], candidate.sub)
	c.prepareDelivery(m, g.registry.getExactTopic(m), c.matched)
	if m.Expires != 0 {
		c.Now = g.registry.Scheduler.Now()
	}
	refused, sent := c.send(s.link, retainer, options, false)
	switch {
	case !sent:
		if im != nil {
			s.delivery.window.remove(im)
			s.releaseIfIdle()
		}
		return outcomeRefused, refused
	case im != nil:
		im.source = sourceGroup
		im.member = candidate
		im.item = g.backlog.Take()
		candidate.inflightCount++
	case queued:
		g.backlog.Remove(g.backlog.Take())
	}
	return outcomeSent, 0
}

// moveToSession transfers the head of the backlog to s in g.tx, which the caller
// commits. A QoS 2 delivery must complete with the client that it began with
// [MQTT-4.8.2-4].
func (g *group) moveToSession(c *deliveryContext, s *Session, m *message.Message, options deliveryOptions) {
	it := g.backlog.Take()
	g.tx.Publish(m)
	if it.Durable() {
		g.tx.DelayDeliveryUntilSync()
	}
	g.backlog.RemoveIn(&g.tx, it)
	// The group has admitted the message, so the session's limit must not drop it.
	if s.enqueue(&publishRequest{Publish: &Publish{Message: m, QoS: 2}, tx: &g.tx, isAdmitted: true}, options) {
		s.dispatch(c)
	}
}

// hasSharedCapacity reports whether a group may give the session a message now.
func (s *Session) hasSharedCapacity() bool {
	ds := s.delivery
	return s.started && (ds == nil || !ds.resending && int64(ds.window.count)+ds.queuedCount() < int64(s.windowSize)) && !s.link.Congested()
}

// unblockMembers returns the session to the ready lists of its groups, if it has
// capacity or is offline. No lock is held.
func (s *Session) unblockMembers() {
	var blocked []*member
	s.mu.Lock()
	if ds := s.delivery; ds != nil && len(ds.blockedMembers) > 0 && (s.link == nil || s.hasSharedCapacity()) {
		blocked, ds.blockedMembers = ds.blockedMembers, nil
		s.releaseIfIdle()
	}
	s.mu.Unlock()
	for _, m := range blocked {
		g := m.group
		g.Lock()
		g.setMemberOffline(m, false)
		g.addReadyMember(m)
		g.Dispatch()
		g.Unlock()
	}
}

// settleSharedItems removes items from their groups or, if requeue is set, makes them
// available to other members. No lock is held.
func settleSharedItems(items []sharedItem, requeue bool) {
	for len(items) > 0 {
		g := items[0].member.group
		n := slices.IndexFunc(items, func(l sharedItem) bool { return l.member.group != g })
		if n < 0 {
			n = len(items)
		}
		g.settleItems(items[:n], requeue)
		items = items[n:]
	}
}

func (g *group) settleItems(items []sharedItem, requeue bool) {
	g.Lock()
	defer g.Unlock()
	for _, l := range items {
		l.member.inflightCount--
		g.itemBuffer = append(g.itemBuffer, l.item)
	}
	if requeue {
		g.backlog.Requeue(g.itemBuffer...)
		g.Dispatch()
	} else {
		g.backlog.Remove(g.itemBuffer...)
	}
	clear(g.itemBuffer)
	g.itemBuffer = g.itemBuffer[:0]
}
