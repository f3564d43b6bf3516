package store

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestInflightFanOutDoesNotTriggerCheckpoint(t *testing.T) {
	s := openTestStore(t, Options{})
	queues := make([]*testQueue, 10_000)
	for i := range queues {
		queues[i] = s.openQueue(ID(1 + i))
		queues[i].Peek()
	}
	isDue := func() bool {
		s.memtable.Lock()
		defer s.memtable.Unlock()
		return s.maintenance.isCheckpointDue()
	}
	s.maintenance.mu.Lock() // no checkpoint may clear the changes meanwhile
	defer s.maintenance.mu.Unlock()
	for range 8 {
		s.publish(newMessage("to all"), true, queues...)
	}
	must.Equal(t, isDue(), false)
	for i, q := range queues {
		if i%2 == 0 {
			q.ReleaseCache()
		} else {
			q.Drop()
			q.Peek()
		}
	}
	must.Equal(t, s.maintenance.computeDirtyLimit(), defaultMaxDirtyBytes)
}
