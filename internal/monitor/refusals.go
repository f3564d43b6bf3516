package monitor

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// RefusalKind groups refusals for counting.
type RefusalKind string

// The kinds.
const (
	RefusedLogin      RefusalKind = "login"
	RefusedPermission RefusalKind = "permission"
	RefusedProtocol   RefusalKind = "protocol" // a malformed or misplaced packet or frame
	RefusedLimit      RefusalKind = "limit"
)

// Refusal records why a connection or request was refused.
type Refusal struct {
	Time     time.Time // set by Refuse
	Kind     RefusalKind
	Protocol string // "mqtt", "amqp", "http", or "tcp" before any of them
	Address  netip.AddrPort
	ClientID string
	User     string
	Reason   string
}

const (
	maxRecentRefusals = 256
	// maxTextBytes keeps a client id or topic of up to 64 KiB out of memory and the log.
	maxTextBytes = 400
)

type refusalHistory struct {
	mu     sync.Mutex
	recent []Refusal // oldest first
	counts map[RefusalKind]uint64
}

// TruncateText truncates client-supplied text to maxTextBytes.
func TruncateText(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
}

// RecordRefusal counts and stores a refusal without logging it.
func (m *Monitor) RecordRefusal(r Refusal) Refusal {
	r.Time = time.Now()
	r.ClientID = TruncateText(r.ClientID)
	r.User = TruncateText(r.User)
	r.Reason = TruncateText(r.Reason)
	rs := &m.refusals
	rs.mu.Lock()
	if rs.counts == nil {
		rs.counts = map[RefusalKind]uint64{}
	}
	rs.counts[r.Kind]++
	rs.recent = append(rs.recent[max(len(rs.recent)+1-maxRecentRefusals, 0):], r)
	rs.mu.Unlock()
	return r
}

// Refuse counts, stores and logs a refusal.
func (m *Monitor) Refuse(r Refusal) {
	r = m.RecordRefusal(r)
	line := m.ClientLog.Warn().Str("protocol", r.Protocol).Stringer("address", r.Address)
	if r.ClientID != "" {
		line.Str("client_id", r.ClientID)
	}
	if r.User != "" {
		line.Str("user", r.User)
	}
	line.Str("kind", string(r.Kind)).Str("reason", r.Reason).Msg("refused")
}

// Refusals returns the most recent refusals, newest first, and the total count of each
// kind.
func (m *Monitor) Refusals() ([]Refusal, map[RefusalKind]uint64) {
	rs := &m.refusals
	rs.mu.Lock()
	defer rs.mu.Unlock()
	recent := slices.Clone(rs.recent)
	slices.Reverse(recent)
	return recent, maps.Clone(rs.counts)
}
