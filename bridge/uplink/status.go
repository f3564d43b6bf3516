package uplink

import (
	"cmp"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

// State says what an uplink is doing.
type State string

// The states.
const (
	Connecting State = "connecting"
	Connected  State = "connected"
	// Stalled is connected, while the upstream or the local broker refuses messages.
	Stalled State = "stalled"
	// Removed is no longer in the settings, and still has messages.
	Removed State = "removed"
)

// Status is an uplink as the API shows it.
type Status struct {
	Name        string `json:"name"`
	State       State  `json:"state"`
	URL         string `json:"url"` // empty while it is not connected
	VirtualHost string `json:"vhost"`
	ClientID    string `json:"client_id"`

	// Backlog counts the messages that the upstream has yet to accept, except parked ones.
	Backlog       int64   `json:"backlog"`
	BacklogBytes  int64   `json:"backlog_bytes"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Parked        int64   `json:"parked"`
	// Deferred counts the received messages that wait for a local subscriber.
	Deferred int64 `json:"deferred"`
	// Sent, Received and SessionsLost count since the broker's start.
	Sent         uint64 `json:"sent"`
	Received     uint64 `json:"received"`
	SessionsLost uint64 `json:"sessions_lost"`
	// SessionExpirySeconds is the upstream's limit on the session expiry, or zero.
	SessionExpirySeconds int64 `json:"session_expiry_seconds"`

	LastError   string    `json:"last_error"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

func (s Status) countMessages() int64 { return s.Backlog + s.Parked + s.Deferred }

func (s Status) hasMessages() bool { return s.countMessages() > 0 }

// Statuses returns the status of each uplink, sorted by name.
func (s *Set) Statuses() []Status {
	statuses := []Status{}
	for _, u := range s.uplinks {
		if status := u.Status(); u.isConfigured() || status.hasMessages() {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

// Status returns the uplink's current status.
func (u *Uplink) Status() Status {
	status := Status{
		Name: u.Name(), State: Removed, VirtualHost: u.settings.VirtualHost, ClientID: u.settings.ClientID,
		Sent: u.sentCount.Load(), Received: u.receivedCount.Load(), SessionsLost: u.lostSessionCount.Load(),
		Deferred: u.deferredCount.Load() + u.deferred.getCount(),
	}
	u.outbox.fillStatus(&status)
	status.Parked = u.parked.count.Load()
	if u.isConfigured() {
		u.health.fillStatus(&status)
	}
	return status
}

// health is the part of an uplink's status that its connections report.
type health struct {
	mu sync.Mutex
	// urls has an entry for each connection: its URL while it is ready, and otherwise "".
	urls          map[upstream.Direction]string
	stallReasons  upstream.StallReason
	sessionExpiry time.Duration

	lastError      string
	lastErrorAt    time.Time
	loggedErrors   map[string]bool // since logPeriodStart
	logPeriodStart time.Time
}

func (h *health) setURL(direction upstream.Direction, url string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.urls == nil {
		h.urls = map[upstream.Direction]string{}
	}
	h.urls[direction] = url
}

func (h *health) setStalled(reason upstream.StallReason, isStalled bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stallReasons &^= reason
	if isStalled {
		h.stallReasons |= reason
	}
}

func (h *health) isStalledBy(reason upstream.StallReason) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stallReasons&reason != 0
}

func (h *health) setSessionExpiry(expiry time.Duration) (hasChanged bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hasChanged = h.sessionExpiry != expiry
	h.sessionExpiry = expiry
	return hasChanged
}

func (h *health) fillStatus(status *Status) {
	h.mu.Lock()
	defer h.mu.Unlock()
	status.LastError, status.LastErrorAt = h.lastError, h.lastErrorAt
	status.SessionExpirySeconds = int64(h.sessionExpiry / time.Second)
	status.URL = cmp.Or(h.urls[upstream.Both], h.urls[upstream.Down], h.urls[upstream.Up])
	status.State = Connected
	if h.stallReasons != 0 {
		status.State = Stalled
	}
	for _, url := range h.urls {
		if url == "" {
			status.State = Connecting
		}
	}
}

// In each errorLogPeriod at most maxErrorsPerPeriod distinct errors are logged, once each.
// A link may be down for days, and the log may be on a memory card.
const errorLogPeriod, maxErrorsPerPeriod = 10 * time.Minute, 20

// reportError makes err the last error, and logs it within the rate limit.
func (u *Uplink) reportError(err error) {
	h, text := &u.health, monitor.TruncateText(err.Error())
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastError, h.lastErrorAt = text, time.Now()
	if h.lastErrorAt.Sub(h.logPeriodStart) > errorLogPeriod {
		h.loggedErrors, h.logPeriodStart = map[string]bool{}, h.lastErrorAt
	}
	if !h.loggedErrors[text] && len(h.loggedErrors) < maxErrorsPerPeriod {
		h.loggedErrors[text] = true
		u.log.Warn().Str("error", text).Msg("uplink trouble")
	}
}
