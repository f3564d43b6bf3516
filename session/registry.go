package session

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/hashtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/retained"
	"github.com/wrenmq/wrenmq/topictrie"
)

// Host is the part of the broker that sessions call.
type Host interface {
	// PublishWill publishes m as user, and calls enclose to add to the same transaction.
	// It reports false if user may not publish m.
	PublishWill(m *message.Message, user *auth.User, enclose func(*store.Tx)) bool
	// OnDisconnect announces the end of a connection, before any later connection
	// with its client id is accepted.
	OnDisconnect(clientID string, user *auth.User, peer Peer, reason string)
	// ExactTopic returns the topic that an AMQP message specifies, or nil if its routing
	// key is converted separately for each filter.
	ExactTopic(m *message.Message) []byte
	// Limits returns the limits of a session or, given its filter, a shared group, or nil.
	// The caller may hold the lock of either.
	Limits(clientID string) *Limits
}

// Options are a registry's dependencies. All are required.
type Options struct {
	Store     *store.Store
	Scheduler *clock.Scheduler
	Monitor   *monitor.Monitor
	Users     *auth.Authority
	Retained  *retained.Table
	Host      Host
	// ID and Name are the virtual host's.
	ID   store.ID
	Name string
}

// Registry holds the sessions of one virtual host. It is safe for concurrent use. mu
// guards the session table and each Session.acquired; routingMu guards the tries and
// groups.
type Registry struct {
	Options

	mu       sync.Mutex
	sessions hashtable.Table[Session]
	waiters  map[*Session][]store.Waker // woken when the session is released
	dropped  bool

	routingMu    sync.RWMutex
	filters      *topictrie.Trie[*subscription]
	groupFilters *topictrie.Trie[*group]
	groups       map[string]*group // by "$share/name/filter"
	generation   atomic.Uint64     // incremented whenever either trie changes

	// subscriptionCount includes shared subscriptions; systemSubscriptionCount counts
	// those under $SYS.
	subscriptionCount, systemSubscriptionCount atomic.Int64
	connectedCount                             atomic.Int64
	lastReplaySequence                         atomic.Uint64

	startupSweep startupSweep
}

// NewRegistry returns an empty registry. At start-up, Load then fills it.
func NewRegistry(o Options) *Registry {
	return &Registry{
		Options: o,
		waiters: map[*Session][]store.Waker{}, groups: map[string]*group{},
		filters: topictrie.New[*subscription](topictrie.MQTT), groupFilters: topictrie.New[*group](topictrie.MQTT),
	}
}

// Start sets the timers of the loaded sessions, once the host can publish wills.
func (r *Registry) Start() {
	for _, s := range r.listSessions() {
		s.mu.Lock()
		s.scheduleOfflineTimer()
		s.mu.Unlock()
	}
	r.startupSweep.start(r.Scheduler)
}

func (r *Registry) listSessions() []*Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions.All()
}

// findSession returns the session with a client id, or nil. r.mu is held.
func (r *Registry) findSession(clientID string) *Session {
	return r.sessions.Find(hashtable.HashOf(clientID), func(s *Session) bool { return s.clientID == clientID })
}

// Request holds the session parameters of a CONNECT.
type Request struct {
	Link       Link
	ClientID   string
	User       *auth.User
	CleanStart bool
	// Expiry is the Session Expiry Interval in seconds.
	Expiry uint32
	// Window is how many QoS 1 and 2 messages may be unacknowledged, from one
	// to MaxWindow.
	Window uint16
	Will   *Will
	// LowMemory refuses a large will and a new persistent session.
	LowMemory bool
}

// ConnectResult is the outcome of a successful Connect.
type ConnectResult struct {
	Session *Session
	Present bool
	// SyncPosition must be synced before the CONNACK is sent.
	SyncPosition store.Position
}

// Connect's errors.
var (
	ErrOwnedByOtherUser   = errors.New("the client id belongs to another user's session")
	ErrVirtualHostDeleted = errors.New("the virtual host was deleted")
	ErrTakeoverPending    = errors.New("the session is in use")
	ErrLowMemory          = errors.New("the memory alarm is raised")
	ErrTooManyTakeovers   = fmt.Errorf("the limit of %d connections waiting for one client id is reached", maxTakeoverWaiters)
)

// maxTakeoverWaiters limits the connections that wait for one session. Each takeover
// wakes them all, so many clients with one client id would otherwise take quadratic
// time.
const maxTakeoverWaiters = 64

const maxLowMemoryWillBytes = 2 << 10

// Connect attaches a connection to a new or resumed session. Nothing is sent before
// Session.Start.
//
// If another connection holds the session, that one is evicted [MQTT-3.1.4-3] and the
// error is ErrTakeoverPending. The link is woken to retry once the other connection
// has closed and its will is published.
func (r *Registry) Connect(req *Request) (result ConnectResult, err error) {
	for {
		s, resumed, err := r.acquireForRequest(req)
		if err != nil {
			return result, err
		}
		if s.link == nil { // [MQTT-3.1.2-4]
			result.SyncPosition = max(result.SyncPosition, s.endForReplacement())
			r.releaseSession(s)
			req.LowMemory = false // a replacement adds no session
			continue
		}
		result.Session, result.Present = s, resumed
		result.SyncPosition = max(result.SyncPosition, s.attachConnection(req, resumed))
		return result, nil
	}
}

// acquireForRequest acquires or creates the session with req.ClientID. The session's
// link is req.Link, or nil if the caller must terminate the session and try again.
func (r *Registry) acquireForRequest(req *Request) (s *Session, resumed bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dropped {
		return nil, false, ErrVirtualHostDeleted
	}
	s = r.findSession(req.ClientID)
	if req.LowMemory && (s == nil && req.Expiry > 0 || req.Will != nil && req.Will.Message.Size() > maxLowMemoryWillBytes) {
		return nil, false, fmt.Errorf("%w, so new persistent sessions and wills over %d bytes are refused", ErrLowMemory, maxLowMemoryWillBytes)
	}
	if s == nil {
		s = &Session{registry: r, clientID: req.ClientID, id: r.Store.NewIDs(1), user: req.User, link: req.Link, acquired: true}
		r.sessions.Add(hashtable.HashOf(s.clientID), s)
		return s, false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	right := req.User.Claim(s.user)
	isOwnName := req.User.Name() == req.ClientID
	if !isOwnName && (right == auth.ClaimRefused || s.preempted) {
		return nil, false, ErrOwnedByOtherUser
	}
	// A user always gets the client id that is its own name. From the first attempt
	// on, the other user can neither resume the session nor fill its wait list.
	if right == auth.ClaimRefused && !s.preempted {
		s.preempted = true
		r.Monitor.ClientLog.Warn().Str("client_id", s.clientID).Str("previous_user", s.user.Name()).
			Msg("ending the session of another user, because its client id is the name of the connecting user")
	} else if s.acquired && len(r.waiters[s]) >= maxTakeoverWaiters {
		return nil, false, ErrTooManyTakeovers
	}
	if !r.acquireSession(s, req.Link, TakenOver) {
		return nil, false, ErrTakeoverPending
	}
	resumed = right == auth.ClaimResume && !req.CleanStart && !s.isExpired(r.Scheduler.Now())
	if resumed { // [MQTT-3.1.2-5]
		s.link = req.Link
	}
	return s, resumed, nil
}

// acquireSession acquires s, or else evicts its connection and registers w to be woken
// on release. r.mu and s.mu are held.
func (r *Registry) acquireSession(s *Session, w store.Waker, reason Eviction) bool {
	if !s.acquired {
		s.acquired = true
		return true
	}
	if s.link != nil {
		s.link.Evict(reason)
	}
	r.waiters[s] = append(r.waiters[s], w)
	return false
}

// tryAcquireSession acquires s if it is neither acquired nor terminated.
func (r *Registry) tryAcquireSession(s *Session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.acquired || r.findSession(s.clientID) != s {
		return false
	}
	s.acquired = true
	return true
}

// releaseSession releases s, which is offline or terminated, and wakes its waiters.
func (r *Registry) releaseSession(s *Session) {
	r.mu.Lock()
	s.mu.Lock()
	s.acquired = false
	if s.ended {
		r.sessions.Remove(hashtable.HashOf(s.clientID), s)
	} else {
		s.scheduleOfflineTimer()
	}
	s.mu.Unlock()
	waiters := r.waiters[s]
	delete(r.waiters, s)
	r.mu.Unlock()
	for _, w := range waiters {
		w.Wake()
	}
}
