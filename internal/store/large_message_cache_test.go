package store

import (
	"runtime"
	"testing"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestBacklogsShareLargeMessageReadFromDisk(t *testing.T) {
	s := openTestStore(t, Options{})
	queues := make([]*testQueue, 50)
	for i := range queues {
		queues[i] = s.openQueue(ID(1 + i))
	}
	payloads := makePayloads(0, 3, 300<<10)
	for _, payload := range payloads {
		s.publish(newMessage(payload), true, queues...)
	}
	copies := map[*message.Shared]bool{}
	for _, q := range queues {
		q.waitUntil(func() bool { return q.Peek() != nil })
		q.withLock(func() { copies[q.Peek().Message()] = true })
	}
	must.Equal(t, len(copies), 1)
	for _, q := range queues {
		must.Equal(t, q.drainPayloads(), payloads)
	}

	clear(copies)
	runtime.GC()
	for _, slot := range s.largeMessages.slots {
		must.Equal(t, slot.message.Value() != nil, false)
	}
}
