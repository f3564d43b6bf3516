package session

import (
	"net/netip"
	"slices"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Summary is the part of a session's Info that can be read without allocating.
type Summary struct {
	ClientID  string
	User      *auth.User
	Connected bool
	// Queued messages wait to be sent, and InFlight ones to be acknowledged.
	Queued, QueuedBytes int64
	InFlight            int
	// Drops counts since the broker started.
	Drops uint32
}

func (s *Session) lockAndSummarize() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summarize()
}

func (s *Session) summarize() Summary {
	b := Summary{ClientID: s.clientID, User: s.user, Connected: s.link != nil, Drops: s.dropCount}
	if ds := s.delivery; ds != nil {
		b.InFlight = ds.window.count
		if ds.backlog != nil {
			b.Queued, b.QueuedBytes = ds.backlog.Len(), ds.backlog.Bytes()
		}
	}
	if s.backlogUnloaded {
		b.Queued, b.QueuedBytes = s.registry.Store.UnloadedCounts(s.id)
	}
	return b
}

// GetSummary describes a session, if there is one with this client id.
func (r *Registry) GetSummary(clientID string) (Summary, bool) {
	if s := r.lockAndFindSession(clientID); s != nil {
		return s.lockAndSummarize(), true
	}
	return Summary{}, false
}

// Summaries yields a summary of each current session, unordered and with no lock held.
func (r *Registry) Summaries(yield func(Summary) bool) {
	for _, s := range r.listSessions() {
		if !yield(s.lockAndSummarize()) {
			return
		}
	}
}

// UnsortedClientIDs yields the current client ids, unordered, without locking any session.
func (r *Registry) UnsortedClientIDs(yield func(string) bool) {
	for _, s := range r.listSessions() {
		if !yield(s.clientID) {
			return
		}
	}
}

// Info describes a session to its operator.
type Info struct {
	Summary
	// Expiry is the Session Expiry Interval in seconds.
	Expiry        uint32
	Subscriptions []Subscription
	HasWill       bool

	// Peer is nil while the client is offline. The fields below it are set only then.
	Peer             *Peer
	OfflineSince     clock.Time
	DisconnectReason string
	LastAddress      netip.AddrPort
}

// GroupInfo describes a shared subscription to its operator.
type GroupInfo struct {
	Filter              string
	Members             int
	Queued, QueuedBytes int64
}

// Counts are a registry's totals.
type Counts struct {
	Sessions, Connected int
	// Subscriptions counts a shared group once.
	Subscriptions int
}

// Count returns the current totals.
func (r *Registry) Count() Counts {
	r.mu.Lock()
	sessions := r.sessions.Len()
	r.mu.Unlock()
	r.routingMu.RLock()
	defer r.routingMu.RUnlock()
	return Counts{sessions, int(r.connectedCount.Load()), r.filters.Len() + r.groupFilters.Len()}
}

// ClientIDs returns the client ids of all sessions, sorted. To list one page, call
// Info for each id on it.
func (r *Registry) ClientIDs() []string {
	all := r.listSessions()
	ids := make([]string, len(all))
	for i, s := range all {
		ids[i] = s.clientID
	}
	slices.Sort(ids)
	return ids
}

func (r *Registry) lockAndFindSession(clientID string) *Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.findSession(clientID)
}

// Info describes a session, if there is one with this client id.
func (r *Registry) Info(clientID string) (Info, bool) {
	s := r.lockAndFindSession(clientID)
	if s == nil {
		return Info{}, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	info := Info{Summary: s.summarize(), Expiry: s.expirySeconds, HasWill: s.will != nil}
	for _, sub := range s.subscriptions.all() {
		info.Subscriptions = append(info.Subscriptions, sub.toSubscription())
	}
	if s.link != nil {
		info.Peer = new(s.link.Peer())
	} else {
		info.OfflineSince = s.offline.since
		info.DisconnectReason = s.offline.reason.Value()
		info.LastAddress = s.offline.lastAddress()
	}
	return info, true
}

// Groups describes the shared subscriptions, in no order.
func (r *Registry) Groups() []GroupInfo {
	r.routingMu.RLock()
	defer r.routingMu.RUnlock()
	infos := make([]GroupInfo, 0, len(r.groups))
	for _, g := range r.groups {
		g.Lock()
		infos = append(infos, GroupInfo{g.filter, len(g.members), g.backlog.Len(), g.backlog.Bytes()})
		g.Unlock()
	}
	return infos
}

// Match is a subscription that a topic reaches.
type Match struct {
	// ClientID is empty for a shared subscription, which picks a member later.
	ClientID string
	Filter   string
}

// Matches lists the subscriptions that Find matched.
func (rt *Route) Matches() []Match {
	var matches []Match
	for _, sub := range rt.subs {
		matches = append(matches, Match{sub.session.clientID, sub.filter})
	}
	for _, g := range rt.groups {
		matches = append(matches, Match{Filter: g.filter})
	}
	return matches
}

// Kick disconnects a client, and reports whether it was connected.
func (r *Registry) Kick(clientID string) bool {
	s := r.lockAndFindSession(clientID)
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link != nil {
		s.link.Evict(Kicked)
	}
	return s.link != nil
}

// LogOut disconnects the clients of the users whose logins have ended, and
// schedules the end of deleted users' sessions.
func (r *Registry) LogOut(changes auth.Changes) {
	for _, s := range r.listSessions() {
		s.mu.Lock()
		if s.link != nil && changes[s.user] == auth.LoggedOut {
			s.link.Evict(LoggedOut)
		} else if s.user.Deleted() {
			s.scheduleOfflineTimer()
		}
		s.mu.Unlock()
	}
}

// Delete ends a session, and reports whether there was one. It blocks until a
// connected client has been kicked, so an event loop must not call it.
func (r *Registry) Delete(clientID string) (at store.Position, existed bool) {
	for {
		r.mu.Lock()
		s := r.findSession(clientID)
		if s == nil {
			r.mu.Unlock()
			return at, existed
		}
		released := make(store.Signal)
		s.mu.Lock()
		acquired := r.acquireSession(s, released, Kicked)
		s.mu.Unlock()
		r.mu.Unlock()
		if acquired {
			defer r.releaseSession(s)
			return s.terminate(monitor.DropPurged), true
		}
		existed = true
		<-released
	}
}

// Drop terminates every session and refuses new ones. Like Delete, it blocks.
func (r *Registry) Drop() {
	r.mu.Lock()
	r.dropped = true
	r.mu.Unlock()
	for _, s := range r.listSessions() {
		r.Delete(s.clientID)
	}
}

// DiscardAbandonedBacklog discards the backlog of a session to free disk space, provided that
// its client went offline before offlineBefore, and reports whether that held.
// The session and its subscriptions remain. The discard completes asynchronously
// once the first messages are read from disk, unless the client reconnects first.
func (r *Registry) DiscardAbandonedBacklog(clientID string, offlineBefore clock.Time) bool {
	s := r.lockAndFindSession(clientID)
	if s == nil || !r.tryAcquireSession(s) {
		return false
	}
	defer r.releaseSession(s)
	if s.offline.since >= offlineBefore {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reloadBacklog()
	if ds := s.delivery; ds != nil && ds.backlog != nil {
		ds.purging = true
		(*backlogOwner)(s).Dispatch()
	}
	return true
}
