// Package session keeps MQTT sessions: their subscriptions, shared groups,
// messages in flight, wills and expiry. It encodes no packets, and reaches a
// connection only through its [Link].
//
// The comment on [Session] gives the states, invariants and lock order.
//
// Clause ids are those of MQTT 5.0.
package session

import (
	"math"
	"net/netip"
	"sync"
	"time"
	"unique"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
)

// NeverExpires is the Session Expiry Interval of a session that is kept permanently.
const NeverExpires = math.MaxUint32

// Session is the state that the broker keeps for one client id. Its exported
// methods are for the connection that holds it, from Registry.Connect through
// Disconnect.
//
// # States
//
//	attached    link is set; the CONNACK is not written yet
//	started     link and started are set; messages are sent
//	offline     link is nil and offline is set; messages are queued
//	terminated  ended is set; the records are deleted
//
// Registry.Connect attaches a new or offline session, Start starts it, and
// Disconnect takes it offline. An offline session is terminated when it expires,
// which is immediately unless it is persistent, and when it is replaced or deleted.
//
// # Invariants
//
//   - Only the goroutine that has acquired the session changes its state. A
//     connection keeps it acquired from Connect through Disconnect, so a takeover
//     publishes the old will before the new connection is accepted.
//   - Messages are sent in one order: a message bypasses the backlog only if no
//     earlier message is pending.
//   - Backlog items with a packet id precede those without, and a persistent
//     session sends a QoS 2 message only after its packet id is synced.
//   - There may be a million sessions, so state that is not always needed is behind
//     a pointer, and an idle session has no deliveryState.
//
// # Locks
//
// The order is retained.Table, Registry.mu or Registry.routingMu, a group,
// Session.mu, and then the store or a connection's output.
//
// # Goroutines
//
// A session has no goroutine of its own. It is entered by its connection's event
// loop, by publishers through Route, by the scheduler for its timers, by store
// workers after a read or an fsync, and by the management API.
type Session struct {
	registry *Registry
	clientID string
	id       store.ID

	// mu guards the fields below. Only the goroutine that has acquired the session changes
	// user, link, subscriptions, will, offline, expirySeconds and stored, so it may read
	// them without mu.
	mu              sync.Mutex
	user            *auth.User
	link            Link // nil while offline
	subscriptions   subscriptionSet
	delivery        *deliveryState // nil while no message is queued or in flight
	will            *will          // nil if there is none
	offline         *offlineState  // nil while connected
	expirySeconds   uint32         // in seconds
	dropCount       uint32
	windowSize      uint16
	lastPacketID    uint16
	started         bool // the CONNACK is written, so the link accepts packets
	ended           bool
	stored          bool // the session has records in the store
	backlogUnloaded bool // the session has stored messages, but no open backlog
	preempted       bool // the user named clientID is replacing this session of another user

	// acquired is guarded by Registry.mu. It is set while a connection holds the session,
	// while its will is published and while it is terminated, which serializes those
	// operations.
	acquired bool
}

// ClientID returns the session's client id.
func (s *Session) ClientID() string { return s.clientID }

// User returns the session's owner.
func (s *Session) User() *auth.User { return s.user }

// isPersistent reports whether the session outlives its connection [MQTT-3.1.2-23].
func (s *Session) isPersistent() bool { return s.expirySeconds > 0 }

func (s *Session) countDrops(reason monitor.DropReason, n int64) {
	s.dropCount = uint32(min(int64(s.dropCount)+n, math.MaxUint32))
	s.registry.Monitor.Drop(reason, s.clientID, n)
}

func secondsToDuration(n uint32) time.Duration { return time.Duration(n) * time.Second }

// attachConnection applies req to an acquired session, and returns the journal
// position that the CONNACK must wait for.
func (s *Session) attachConnection(req *Request, resumed bool) (at store.Position) {
	r := s.registry
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopOfflineTimer()
	r.connectedCount.Add(1)
	if s.delivery != nil {
		s.delivery.purging = false
	}
	isChanged := resumed && (s.expirySeconds != req.Expiry || s.user != req.User)
	s.offline = nil
	s.user = req.User
	s.expirySeconds = req.Expiry
	s.windowSize = req.Window
	s.reloadBacklog()
	if s.delivery != nil && s.delivery.backlog != nil {
		s.scheduleMaintenance() // replaces the sweep of the offline timer
	}
	s.stored = s.stored || s.isPersistent()
	if s.stored {
		// The PUBRELs that follow the CONNACK need their records synced too.
		if saved := s.saveSession(); isChanged || s.delivery != nil && s.delivery.window.count > 0 {
			at = saved
		}
	}
	s.setWill(req.Will) // [MQTT-3.1.3-9]
	return at
}

// Start enables deliveries; call it once the CONNACK is written. Unacknowledged
// messages are resent first [MQTT-4.4.0-1].
func (s *Session) Start() {
	s.mu.Lock()
	s.started = true
	if ds := s.delivery; ds != nil {
		ds.startedReplaySequence = s.registry.lastReplaySequence.Load()
		for _, im := range ds.window.listInOrder() {
			s.link.SendPubrel(im.options.packetID())
		}
	}
	s.mu.Unlock()
	s.Resume()
}

// SetExpiry applies the Session Expiry Interval of a DISCONNECT. It reports false, and
// changes nothing, if that would make a non-persistent session persistent.
func (s *Session) SetExpiry(expiry uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isPersistent() && expiry > 0 {
		return false
	}
	s.expirySeconds = expiry
	return true
}

// WillAction says what happens to the will when a connection closes.
type WillAction uint8

// The will actions.
const (
	// PublishWill publishes the will after its delay [MQTT-3.1.2-8].
	PublishWill WillAction = iota
	// DiscardWill follows a normal DISCONNECT [MQTT-3.14.4-3].
	DiscardWill
	// KeepWill keeps the will stored until the next start of the broker.
	KeepWill
)

// Disconnect detaches the link and releases the session. The link is not called
// afterwards.
func (s *Session) Disconnect(reason string, action WillAction) {
	r, now := s.registry, s.registry.Scheduler.Now()
	s.mu.Lock()
	peer := s.link.Peer()
	s.link, s.started = nil, false
	r.connectedCount.Add(-1)
	s.offline = &offlineState{since: now, reason: unique.Make(reason), address: transport.PackAddress(peer.Address)}
	s.scheduleWill(action, now)
	returned := s.requeueInflight()
	if s.isPersistent() {
		s.saveSession()
	}
	s.mu.Unlock()

	settleSharedItems(returned, true)
	s.unblockMembers()
	s.processOfflineDeadlines(now)
	r.Host.OnDisconnect(s.clientID, s.user, peer, reason)
	r.releaseSession(s)
}

// expiresAt returns when an offline session expires, or zero for never.
func (s *Session) expiresAt() clock.Time {
	if !s.isPersistent() || s.user.Deleted() { // no client can resume a deleted user's session
		return s.offline.since
	}
	lifetime := int64(math.MaxInt64)
	if s.expirySeconds != NeverExpires {
		lifetime = secondsToDuration(s.expirySeconds).Milliseconds()
	}
	if limits := s.registry.Host.Limits(s.clientID); limits != nil {
		lifetime = min(lifetime, limits.Expires)
	}
	if lifetime > secondsToDuration(NeverExpires).Milliseconds() {
		return 0
	}
	return max(s.offline.since+clock.Time(lifetime), s.registry.Scheduler.GraceEnd())
}

func (s *Session) isExpired(now clock.Time) bool {
	at := s.expiresAt()
	return at != 0 && now >= at
}

// processOfflineDeadlines terminates an offline session or publishes its will, if
// either is due. The caller has acquired the session.
func (s *Session) processOfflineDeadlines(now clock.Time) {
	switch w := s.will; {
	case w != nil && w.restored && now < w.publishAt: // keep the session, so that a reconnect cancels the will
	case s.isExpired(now): // [MQTT-4.1.0-2]
		s.terminate(monitor.DropSessionEnded)
	case w != nil && now >= w.publishAt:
		s.publishWill()
	}
}

// endForReplacement terminates a session that a new session with the same client id
// replaces. A will that is pending only because the broker restarted is discarded.
func (s *Session) endForReplacement() store.Position {
	if s.will != nil && s.will.restored {
		s.mu.Lock()
		s.setWill(nil)
		s.mu.Unlock()
	}
	return s.terminate(monitor.DropSessionEnded)
}

// terminate deletes an offline session that the caller has acquired, with its
// subscriptions, its backlog and the groups that it leaves empty, in one journal
// record. It then publishes a pending will [MQTT-3.1.2-8].
func (s *Session) terminate(reason monitor.DropReason) (at store.Position) {
	r := s.registry
	var tx store.Tx
	if s.stored {
		tx.Delete(s.sessionKey())
	}
	for len(s.subscriptions.all()) > 0 {
		s.removeSubscription(&tx, s.subscriptions.all()[len(s.subscriptions.all())-1])
	}

	s.mu.Lock()
	s.ended = true
	s.stopOfflineTimer()
	s.reloadBacklog()
	ds := s.delivery
	s.delivery = nil
	if ds != nil && s.stored {
		ds.deletePacketIDRecords(&tx, s.id)
	}
	if ds != nil {
		ds.releaseReplays()
		r.Scheduler.Stop(&ds.timer)
		if ds.backlog != nil {
			s.countDrops(reason, ds.backlog.Len())
			ds.backlog.DropIn(&tx)
		}
	}
	at = r.Store.Commit(&tx)
	s.mu.Unlock()

	if s.will != nil {
		s.publishWill()
	}
	return at
}

// offlineState describes a session without a connection. It and offlineTimers each fit
// the allocator's 48-byte size class.
type offlineState struct {
	timers  *offlineTimers // nil while no deadline is pending
	since   clock.Time
	reason  unique.Handle[string]
	address transport.Address
}

type offlineTimers struct {
	timer   clock.Timer // fires at the earliest of the will's deadline, the session expiry and sweepAt
	sweepAt clock.Time  // when to remove expired messages from the unloaded backlog
}

// lastAddress returns the zero address if the broker crashed while the client was
// connected.
func (a *offlineState) lastAddress() (last netip.AddrPort) {
	if a.address != (transport.Address{}) {
		last = a.address.Unpack()
	}
	return last
}

func (a *offlineState) ensureTimers() *offlineTimers {
	if a.timers == nil {
		a.timers = new(offlineTimers)
	}
	return a.timers
}

// scheduleOfflineTimer sets the timer of an offline session to its earliest deadline.
// s.mu is held.
func (s *Session) scheduleOfflineTimer() {
	if s.offline == nil || s.ended {
		return
	}
	at := s.expiresAt()
	if w := s.will; w != nil && (at == 0 || w.publishAt < at || w.restored) {
		at = w.publishAt
	}
	if w := s.offline.timers; w != nil {
		at = clock.Earlier(at, w.sweepAt)
	}
	if at == 0 {
		s.stopOfflineTimer()
		return
	}
	at = max(at, s.registry.Scheduler.GraceEnd())
	s.registry.Scheduler.Set(&s.offline.ensureTimers().timer, at, (*offlineTimeoutHandler)(s))
}

func (s *Session) stopOfflineTimer() {
	if a := s.offline; a != nil && a.timers != nil {
		s.registry.Scheduler.Stop(&a.timers.timer)
		a.timers = nil
	}
}

func (s *Session) scheduleOfflineSweep(at clock.Time) {
	if w := s.offline.ensureTimers(); w.sweepAt == 0 || at < w.sweepAt {
		w.sweepAt = at
		s.scheduleOfflineTimer()
	}
}

// removeExpiredIfDue drops the expired messages of an offline session, if that is due.
func (s *Session) removeExpiredIfDue(now clock.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.offline.timers; w != nil && w.sweepAt != 0 && now >= w.sweepAt {
		w.sweepAt = 0
		s.reloadBacklog()
		s.maintainBacklog()
	}
}

type offlineTimeoutHandler Session

func (t *offlineTimeoutHandler) Timeout(now clock.Time) {
	// If another goroutine has acquired the session, releaseSession sets the timer again.
	if s := (*Session)(t); s.registry.tryAcquireSession(s) {
		s.removeExpiredIfDue(now)
		if now >= s.registry.Scheduler.GraceEnd() { // after a pause, the client's CONNECT may be unread
			s.processOfflineDeadlines(now)
		}
		s.registry.releaseSession(s)
	}
}
