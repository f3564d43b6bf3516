package store

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestShortLivedRecordIsNotCheckpointed(t *testing.T) {
	s := openTestStore(t, Options{})
	create := func(item uint64) Key {
		var tx Tx
		key := Key{Kind: KindInboundQoS2, Item: item}
		tx.Create(key, []byte("value"))
		s.Commit(&tx)
		return key
	}
	saved := create(1)
	if err := s.RunMaintenance(); err != nil {
		t.Fatal(err)
	}
	s.Delete(create(2))
	s.memtable.Lock()
	must.Equal(t, s.memtable.dirty.estimateMemory(), 0)
	s.memtable.Unlock()

	s.Delete(saved)
	s.Delete(create(saved.Item)) // the checkpoint still has the first record with this key
	create(3)
	s.closeStore()
	s.reopen()
	must.Equal(t, s.loadRecords(KindInboundQoS2), map[uint64]string{3: "value"})
}
