package durability

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// sequence is numbered messages, from one, of a publisher that resends those
// that were not acknowledged.
type sequence struct {
	name         string
	sent         atomic.Int64
	acknowledged int64 // accessed only by the publisher
}

// makePayload returns a payload that can be verified by itself. boot distinguishes
// a message that its publisher resent from one that the broker duplicated.
func (s *sequence) makePayload(n, boot int64) string {
	return fmt.Sprintf("%s %d %d %s", s.name, n, boot, strings.Repeat(fmt.Sprint(n%10), int(n*n%400)))
}

func (s *sequence) recordSend(n, boot int64) string {
	s.sent.Store(max(s.sent.Load(), n))
	return s.makePayload(n, boot)
}

// sequenceChecker checks what one destination receives of a sequence.
type sequenceChecker struct {
	*sequence
	// stride is the difference between consecutive numbers that it should receive.
	stride        int64
	isExactlyOnce bool // even a resent message must not arrive twice
	highest       int64
}

func (s *sequence) newChecker(stride int64, isExactlyOnce bool) *sequenceChecker {
	return &sequenceChecker{sequence: s, stride: stride, isExactlyOnce: isExactlyOnce}
}

// checkPayload fails if a message was never sent or is out of order, or one before it is lost.
func (r *sequenceChecker) checkPayload(payload []byte) (n int64, err error) {
	var boot int64
	_, _ = fmt.Sscanf(string(payload), r.name+" %d %d", &n, &boot)
	switch {
	case string(payload) != r.makePayload(n, boot) || n > r.sent.Load() || n%r.stride != 0:
		return n, newViolation("%s: %q was never sent here", r.name, payload)
	case n > r.highest+r.stride:
		return n, newViolation("%s: %d arrived after %d", r.name, n, r.highest)
	case n <= r.highest && r.isExactlyOnce:
		return n, newViolation("%s: %d arrived twice", r.name, n)
	}
	r.highest = max(r.highest, n)
	return n, nil
}

// isCaughtUp may be called only while the publisher is idle.
func (r *sequenceChecker) isCaughtUp() bool { return r.highest+r.stride > r.acknowledged }
