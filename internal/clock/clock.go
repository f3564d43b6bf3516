// Package clock provides the broker's monotonic time and timers based on it.
//
// A gateway without a real-time clock boots in 1970 and jumps forward when NTP answers,
// so no deadline depends on the wall clock. A [Wheel] holds the timers of one goroutine.
// A [Scheduler] shares one wheel among goroutines.
package clock

import "time"

// Time is a count of milliseconds on the broker's own monotonic clock, which
// the store carries across restarts. It is positive; zero means "none".
type Time int64

// Add returns t+d, rounded up to a millisecond so that no deadline is early.
func (t Time) Add(d time.Duration) Time {
	t += Time(d / time.Millisecond)
	if d%time.Millisecond > 0 {
		t++
	}
	return t
}

// Sub returns t-u, saturating at about 146 years either way.
func (t Time) Sub(u Time) time.Duration {
	const limit = Time(1 << 62 / time.Millisecond)
	return time.Duration(max(-limit, min(t-u, limit))) * time.Millisecond
}

// Earlier returns the earlier of a and b, ignoring a zero value.
func Earlier(a, b Time) Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Clock is a monotonic millisecond clock. It is safe for concurrent use.
type Clock struct {
	start Time
	epoch time.Time // the moment at which the clock read start
	pauseDetector
}

// New returns a running clock that reads start, or 1 if start is not positive.
func New(start Time) *Clock {
	return &Clock{start: max(start, 1), epoch: time.Now()}
}

// Now returns the current time.
func (c *Clock) Now() Time {
	return c.start + Time(time.Since(c.epoch)/time.Millisecond)
}

// Until returns how long it takes for Now to reach at.
func (c *Clock) Until(at Time) time.Duration {
	return at.Sub(c.start) - time.Since(c.epoch)
}
