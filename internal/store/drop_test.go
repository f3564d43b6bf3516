package store

import (
	"fmt"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestDropInTransactionIsOneJournalRecord(t *testing.T) {
	for _, isUncommitted := range []bool{false, true} {
		t.Run(fmt.Sprint("uncommitted=", isUncommitted), func(t *testing.T) {
			s := openTestStore(t, Options{})
			key := Key{Kind: KindQueue, Item: 1}
			s.Set(key, []byte("queue"))
			s.publishAll(s.openQueue(1), "unopened")
			s.closeStore()
			s.reopen()
			q := s.openQueue(2)
			s.publishAll(q, "open")
			index, _ := s.OpenIndex(3)
			var tx Tx
			tx.Publish(newMessage("indexed"))
			index.Put(&tx, 7, 0)
			must.NoError(t, s.Sync(s.Commit(&tx)))

			tx.Delete(key)
			tx.DropList(1)
			index.DropIn(&tx)
			q.withLock(func() {
				q.DropIn(&tx)
				must.Equal(t, q.Len(), 0)
				if !isUncommitted { // else the process is killed before the commit
					must.Equal(t, s.Commit(&tx) != 0, true)
				}
			})
			s.crash()
			s.reopen()
			for id := range ID(3) {
				must.Equal(t, s.HasMessages(id+1), isUncommitted)
			}
			must.Equal(t, len(s.loadRecords(KindQueue)) == 1, isUncommitted)
		})
	}
}

func TestDroppingEmptyListsWritesNothing(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	end := s.getJournalEnd()
	var tx Tx
	q.withLock(func() { q.DropIn(&tx) })
	tx.DropList(2)
	must.Equal(t, s.Commit(&tx), 0)
	must.Equal(t, s.getJournalEnd(), end)
	must.Equal(t, len(s.memtable.lists), 0)
}
