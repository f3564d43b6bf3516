package auth

import (
	"hash/maphash"
	"math"
	"sync"
	"time"
)

// loginSource is a hash of an address and a user name. Throttling by either alone
// would lock out others: many devices share one NAT address, and anybody can try a
// name.
type loginSource uint64

func (a *Authority) hashSource(c *Credentials) loginSource {
	address := c.Address.Unmap()
	bytes := address.As16()
	if address.Is6() { // one host can use any address of its /64
		clear(bytes[8:])
	}
	return loginSource(maphash.Comparable(a.seed, bytes) ^ maphash.String(a.seed, c.User))
}

const (
	// maxSources bounds the throttle to about 600 KB.
	maxSources = 1 << 14
	// evictionSampleSize sources are sampled for one eviction. The one with the
	// emptiest bucket is evicted, so failures under many names do not clear an
	// attacker's bucket.
	evictionSampleSize = 16
)

// throttle is a leaky bucket for each source with recent login failures.
type throttle struct {
	start       time.Time
	failureCost time.Duration // what one failure adds to a bucket, whose capacity is a minute

	mu         sync.Mutex
	emptyAt    map[loginSource]time.Duration // when each bucket is empty, relative to start
	allEmptyAt time.Duration                 // the maximum of emptyAt
}

func (t *throttle) init(perMinute int) {
	t.start, t.failureCost = time.Now(), time.Minute/time.Duration(max(perMinute, 1))
}

func (t *throttle) isExceeded(s loginSource) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.emptyAt == nil {
		return false
	}
	now := time.Since(t.start)
	if now >= t.allEmptyAt {
		t.emptyAt = nil
	}
	return t.emptyAt[s]-now > time.Minute-t.failureCost
}

func (t *throttle) recordFailure(s loginSource) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.emptyAt == nil {
		t.emptyAt = map[loginSource]time.Duration{}
	}
	at, known := t.emptyAt[s]
	if !known && len(t.emptyAt) >= maxSources {
		t.evictSource()
	}
	at = max(at, time.Since(t.start)) + t.failureCost
	t.emptyAt[s], t.allEmptyAt = at, max(t.allEmptyAt, at)
}

func (t *throttle) evictSource() {
	var victim loginSource
	least, seen := time.Duration(math.MaxInt64), 0
	for s, at := range t.emptyAt {
		if at < least {
			victim, least = s, at
		}
		seen++
		if seen == evictionSampleSize {
			break
		}
	}
	delete(t.emptyAt, victim)
}
