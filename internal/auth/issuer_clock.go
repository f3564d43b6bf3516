package auth

import (
	"sync"
	"time"
)

// issuerClock estimates a lower bound of the token issuer's clock from the iat of
// its tokens and this machine's monotonic clock. It is safe for concurrent use.
type issuerClock struct {
	mu sync.Mutex
	// issuedAt is the iat that gives the highest bound, and seenAt is when its
	// token arrived.
	issuedAt, seenAt time.Time
}

// observe records that a token with the iat issuedAt arrived at localNow.
func (c *issuerClock) observe(issuedAt, localNow time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seenAt.IsZero() || issuedAt.After(c.issuedAt.Add(localNow.Sub(c.seenAt))) {
		c.issuedAt, c.seenAt = issuedAt, localNow
	}
}

// estimateAt returns the bound for the moment localTime, which may be in the past.
// It returns the zero time before the first call of observe.
func (c *issuerClock) estimateAt(localTime time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seenAt.IsZero() {
		return time.Time{}
	}
	return c.issuedAt.Add(localTime.Sub(c.seenAt))
}
