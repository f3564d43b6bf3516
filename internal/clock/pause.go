package clock

import (
	"sync"
	"sync/atomic"
	"time"
)

// A pause is an interval in which the process did not run: SIGSTOP, a frozen
// container, a suspended virtual machine. Clients could not be heard during it,
// so it is followed by a grace period in which their silence is not a timeout.
const (
	// HeartbeatInterval is how often [Clock.Heartbeat] must be called.
	HeartbeatInterval = time.Second
	// minPause is the shortest gap between heartbeats that counts as a pause.
	minPause = 2 * HeartbeatInterval
	// The grace period is as long as the pause, since TCP's exponential backoff can
	// delay a peer's next retransmission by that much. maxGracePeriod is the longest
	// retransmission timeout.
	maxGracePeriod = 2 * time.Minute
)

type pauseDetector struct {
	// Both hold a Time and are written under mu, graceEnd first.
	lastHeartbeat atomic.Int64 // zero until the first heartbeat
	graceEnd      atomic.Int64 // zero until the first pause

	mu              sync.Mutex
	unreportedPause time.Duration
}

// Heartbeat records that the process runs. A clock detects pauses only after the
// first call. It returns the paused time since the previous call.
func (c *Clock) Heartbeat() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recordHeartbeat()
	pause := c.unreportedPause
	c.unreportedPause = 0
	return pause
}

// GraceEnd returns the end of the grace period after the latest pause, or zero if
// there has been none. It detects the pause itself if its caller resumes before
// that of Heartbeat.
func (c *Clock) GraceEnd(now Time) Time {
	if c.isHeartbeatOverdue(now) {
		c.mu.Lock()
		c.recordHeartbeat()
		c.mu.Unlock()
	}
	return Time(c.graceEnd.Load())
}

func (c *Clock) isHeartbeatOverdue(now Time) bool {
	last := Time(c.lastHeartbeat.Load())
	return last != 0 && now >= last.Add(minPause)
}

// recordHeartbeat requires c.mu.
func (c *Clock) recordHeartbeat() {
	now := c.Now()
	if c.isHeartbeatOverdue(now) {
		pause := now.Sub(Time(c.lastHeartbeat.Load()))
		c.unreportedPause += pause
		// A short pause must not end the grace period of an earlier, longer one.
		c.graceEnd.Store(max(c.graceEnd.Load(), int64(now.Add(min(pause, maxGracePeriod)))))
	}
	c.lastHeartbeat.Store(int64(now))
}
