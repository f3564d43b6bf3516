package clock

import (
	"sync"
	"time"
)

// Target receives the expiry of a timer. Timeout runs on the scheduler's goroutine with
// no lock held, so it can race with Set and Stop: the target must check its own state
// and tolerate a stale call. It must not block.
type Target interface {
	Timeout(now Time)
}

// Timer is a deadline in a [Scheduler]. Embed it in its owner; the zero value is
// not set. It must not be copied while it is set.
type Timer struct {
	entry Entry[Target]
}

// Scheduler runs any number of timers on one goroutine and one runtime timer.
// It is safe for concurrent use.
type Scheduler struct {
	clock *Clock
	stop  func()
	done  chan struct{}

	mu            sync.Mutex
	timer         *time.Timer
	timerDeadline Time // zero while timer is stopped
	wheel         Wheel[Target]
}

// NewScheduler starts a scheduler. Close it after use.
func NewScheduler(c *Clock) *Scheduler {
	stopped := make(chan struct{})
	s := &Scheduler{
		clock: c,
		stop:  sync.OnceFunc(func() { close(stopped) }),
		done:  make(chan struct{}),
		timer: time.NewTimer(0),
	}
	go s.run(stopped)
	return s
}

// Now returns the time on the scheduler's clock.
func (s *Scheduler) Now() Time { return s.clock.Now() }

// GraceEnd is [Clock.GraceEnd]. A target whose deadline means that a client has not
// reconnected must wait until then.
func (s *Scheduler) GraceEnd() Time { return s.clock.GraceEnd(s.clock.Now()) }

// Set schedules one call of target.Timeout, no earlier than at, replacing any deadline
// of t. If at is zero, it only stops t.
func (s *Scheduler) Set(t *Timer, at Time, target Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wheel.Set(&t.entry, at, target)
	s.scheduleNoLaterThan(at)
}

// Stop cancels t if it is set.
func (s *Scheduler) Stop(t *Timer) { s.Set(t, 0, nil) }

// Close waits for a running Timeout, so a target must not call it. No timer
// fires after it returns.
func (s *Scheduler) Close() {
	s.stop()
	<-s.done
}

func (s *Scheduler) scheduleNoLaterThan(at Time) {
	if at != 0 && (s.timerDeadline == 0 || at < s.timerDeadline) {
		s.timerDeadline = at
		s.timer.Reset(s.clock.Until(at))
	}
}

func (s *Scheduler) run(stopped <-chan struct{}) {
	defer close(s.done)
	defer s.timer.Stop()
	for {
		select {
		case <-stopped:
			return
		case <-s.timer.C:
		}
		for s.fireNext() {
			select {
			case <-stopped:
				return
			default:
			}
		}
	}
}

// fireNext calls one target whose deadline has passed. If there is none, it resets the
// runtime timer and returns false.
func (s *Scheduler) fireNext() bool {
	now := s.clock.Now()
	s.mu.Lock()
	target, ok := s.wheel.Pop(now)
	if !ok {
		s.timerDeadline = 0
		s.scheduleNoLaterThan(s.wheel.Next())
	}
	s.mu.Unlock()
	if ok {
		target.Timeout(now)
	}
	return ok
}
