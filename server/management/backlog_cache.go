package management

import (
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/session"
)

// Above backlogCacheThreshold sessions, the backlog total is cached for 100 times the
// duration of its computation, clamped to these TTLs. Polling then costs about 1% of a
// core for any number of callers.
const (
	backlogCacheThreshold                  = 10_000
	minBacklogCacheTTL, maxBacklogCacheTTL = 2 * time.Second, 15 * time.Second
)

// backlogCache holds the most recent total of all session backlogs.
type backlogCache struct {
	mu        sync.Mutex
	value     api.Backlog
	expiresAt time.Time
}

func (r *backlogCache) getOrCompute(sessionCount int, computeTotal func() api.Backlog) api.Backlog {
	if sessionCount <= backlogCacheThreshold {
		return computeTotal()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); !now.Before(r.expiresAt) {
		r.value = computeTotal()
		r.expiresAt = now.Add(min(max(100*time.Since(now), minBacklogCacheTTL), maxBacklogCacheTTL))
	}
	return r.value
}

func sumBacklogs(registries []*session.Registry) (total api.Backlog) {
	for _, r := range registries {
		for s := range r.Summaries {
			total.Add(s.Queued, s.QueuedBytes, int64(s.InFlight))
		}
		for _, g := range r.Groups() {
			total.Add(g.Queued, g.QueuedBytes, 0)
		}
	}
	return total
}
