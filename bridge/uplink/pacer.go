package uplink

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// defaultDrainRate is the lowest limit in messages per second.
	defaultDrainRate = 100
	// liveRateFactor times the live rate is the limit, so a backlog drains in as much
	// time as it took to accumulate, and the upstream's subscribers see twice their load.
	liveRateFactor = 2
	// liveRatePeriod is the time constant of the live rate's moving average.
	liveRatePeriod = time.Minute
	// minBurst messages may be sent at once: half of Mosquitto's max_queued_messages.
	minBurst = 500
	// minPacerDelay batches the sends at high rates.
	minPacerDelay = 10 * time.Millisecond
)

// drainPacer is a token bucket for an upstream without backpressure. Such an upstream
// acknowledges at full speed and discards what its subscribers cannot keep up with. All
// that is known of those subscribers is that they handle the live rate, at which local
// clients publish to the uplink. Only the sender uses the pacer.
type drainPacer struct {
	minRate       float64
	enqueuedCount *atomic.Uint64

	updatedAt       time.Time
	enqueuedAtCheck uint64
	liveRate        float64 // an exponential moving average, in messages per second
	tokens          float64
}

func newDrainPacer(minRate int, enqueuedCount *atomic.Uint64) drainPacer {
	return drainPacer{minRate: float64(minRate), enqueuedCount: enqueuedCount, updatedAt: time.Now(), tokens: minBurst}
}

func (p *drainPacer) rate() float64 { return max(p.minRate, liveRateFactor*p.liveRate) }

// computeDelay returns how long the next message must wait, or zero if a token is available.
func (p *drainPacer) computeDelay(now time.Time) time.Duration {
	if elapsed := now.Sub(p.updatedAt); elapsed >= time.Millisecond {
		p.refillTokens(elapsed)
		p.updatedAt = now
	}
	if p.tokens >= 1 {
		return 0
	}
	return max(time.Duration((1-p.tokens)/p.rate()*float64(time.Second)), minPacerDelay)
}

func (p *drainPacer) refillTokens(elapsed time.Duration) {
	enqueued := p.enqueuedCount.Load()
	recentRate := float64(enqueued-p.enqueuedAtCheck) / elapsed.Seconds()
	p.enqueuedAtCheck = enqueued
	weight := -math.Expm1(-elapsed.Seconds() / liveRatePeriod.Seconds())
	p.liveRate += weight * (recentRate - p.liveRate)

	burst := max(minBurst, 2*minPacerDelay.Seconds()*p.rate())
	p.tokens = min(p.tokens+p.rate()*elapsed.Seconds(), burst)
}

func (p *drainPacer) takeToken() { p.tokens-- }

func (p *drainPacer) returnToken() { p.tokens++ }
