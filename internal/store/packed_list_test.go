package store

import (
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func (s *testStore) isPacked(id ID) bool {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	_, ok := s.memtable.packedLists[id]
	return ok && s.memtable.lists[id] == nil
}

func (q *testQueue) unload() {
	q.t.Helper()
	q.waitUntil(func() bool {
		q.ReleaseCache()
		return q.Unload()
	})
}

func TestPackedListKeepsItsMessages(t *testing.T) {
	const offline, orphan, busy = 1, 2, 3
	s := openTestStore(t, Options{SegmentSize: 4 << 10})
	payloads, drained := makePayloads(0, 8, 0), s.openQueue(busy)
	for _, payload := range payloads { // one in each segment
		for _, id := range []ID{offline, orphan} {
			q := s.openQueue(id)
			s.publishAll(q, payload)
			q.unload()
		}
		must.NoError(t, s.Sync(s.publish(newMessage(strings.Repeat(".", 4<<10)), true, drained)))
	}
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.isPacked(offline), true)

	drained.drainPayloads()
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, len(s.globFiles("journal/*.seg")) < len(payloads)-2, true)
	s.markCheckpointDamaged()
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.isPacked(offline), true)

	s.crash()
	s.reopen()
	must.Equal(t, s.isPacked(offline) && s.HasMessages(offline), true)
	s.openQueue(offline).unload()
	must.Equal(t, s.DropUnopened(), 8)
	q := s.openQueue(offline)
	s.publishAll(q, "last")
	must.Equal(t, q.drainPayloads(), append(payloads, "last"))
}

func TestCommitAppliesToListPackedAfterRemoveIn(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	s.publishAll(q, "one", "two")
	must.NoError(t, s.RunMaintenance())
	var tx Tx
	item, _, _ := q.takeNext()
	q.withLock(func() { q.RemoveIn(&tx, item) })
	q.unload()
	must.Equal(t, s.isPacked(1), true)
	s.Commit(&tx)
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.openQueue(1).drainPayloads(), []string{"two"})
	must.Equal(t, s.Stats().Damage, nil)
}
