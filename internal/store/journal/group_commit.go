package journal

import (
	"slices"
	"time"
)

const (
	// groupCommitInterval is the time between fsyncs for low-rate traffic from many
	// clients. Each fsync costs a page of flash and more CPU time than ten messages.
	groupCommitInterval = 10 * time.Millisecond
	// maxIdleCredit is the idle time that can be saved up. Each second of it allows 25
	// fsyncs without a delay, so the few requests of a quiet site do not wait.
	maxIdleCredit = 1280 * time.Millisecond
	// groupCommitBytes fill a batch: a larger one would save little flash wear.
	groupCommitBytes = 32 << 10
	// maxGroupCommitBackoff bounds how many fsyncs start at once before a delay is
	// tried again. One delay then costs about 1% of the time of those fsyncs.
	maxGroupCommitBackoff = 1024
)

// groupCommitPolicy has one rule: fsyncs start groupCommitInterval apart, unless the
// batch is full or a client is blocked on its acknowledgement.
//
// A blocked client is recognised when it waits again right after it was woken. If it
// uses a new connection each time, it shows only afterwards: requests stop arriving
// before the delay is half over. After such a delay, or one that filled the batch, the
// policy backs off exponentially.
type groupCommitPolicy struct {
	lastStart time.Time // of the last fsync that a client waited for
	// busyUntil is a leaky bucket: each fsync advances it by four intervals, and
	// traffic is sustained while it lies in the future. A blocked client empties it.
	busyUntil time.Time
	// recentWakers is a ring of the wakers that were woken last.
	recentWakers [64]Waker
	nextIndex    int
	// skipCount fsyncs start at once. backoff is its next value.
	skipCount, backoff int
}

// computeDelay returns how long to postpone the next fsync, if no client is blocked.
func (p *groupCommitPolicy) computeDelay(now time.Time) time.Duration {
	if p.skipCount > 0 || !now.Before(p.busyUntil) {
		return 0
	}
	return max(p.lastStart.Add(groupCommitInterval).Sub(now), 0)
}

func (p *groupCommitPolicy) isBlockedClient(waker Waker) bool {
	return slices.Contains(p.recentWakers[:], waker)
}

// recordFullDelay adjusts the backoff after a delay that no blocked client ended.
func (p *groupCommitPolicy) recordFullDelay(lastRequest time.Time) {
	if lastRequest.Sub(p.lastStart) >= groupCommitInterval/2 {
		p.backoff = 0
	} else {
		p.backOff()
	}
}

// backOff follows a delay that only slowed clients down.
func (p *groupCommitPolicy) backOff() {
	p.skipCount = p.backoff + 1 // including the fsync that was just delayed
	p.backoff = min(2*p.backoff+1, maxGroupCommitBackoff)
}

// recordCommit records that the fsync which began at start has completed for waiters.
func (p *groupCommitPolicy) recordCommit(start time.Time, waiters []waiter) {
	p.lastStart = start
	if slices.ContainsFunc(waiters, func(w waiter) bool { return p.isBlockedClient(w.waker) }) {
		p.busyUntil = time.Time{}
	} else {
		credit := min(max(start.Sub(p.busyUntil), 0), maxIdleCredit)
		p.busyUntil = start.Add(4*groupCommitInterval - credit)
	}
	p.skipCount = max(p.skipCount-1, 0)
	for _, w := range waiters {
		p.recentWakers[p.nextIndex] = w.waker
		p.nextIndex = (p.nextIndex + 1) % len(p.recentWakers)
	}
}
