package store

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// If a lookup were skipped wrongly, the checkpoint's digest would keep the old value's checksum.
func TestAbsentKeyRangeSkipsNoRecord(t *testing.T) {
	const missesPerSeek = 64
	const keys = 20 * missesPerSeek
	s, r := openTestStore(t, Options{}), rand.New(rand.NewPCG(1, 1))
	stored := map[Kind]map[uint64]string{KindInboundQoS2: {}, KindOutboundQoS2: {}}
	for round := range 6 {
		for _, kind := range []Kind{KindInboundQoS2, KindOutboundQoS2} {
			for item := range uint64(keys) {
				if r.IntN(3*missesPerSeek) == 0 {
					stored[kind][item] = fmt.Sprint(round)
					s.Set(Key{kind, 1, item}, []byte(stored[kind][item]))
				} else {
					delete(stored[kind], item)
					s.Delete(Key{kind, 1, item})
				}
			}
		}
		s.closeStore()
		s.reopen()
		for kind, records := range stored {
			must.Equal(t, s.loadRecords(kind), records)
		}
		must.Equal(t, s.Stats().Damage, nil)
	}
}

func TestSmallCheckpointsShareOneTable(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot replace a mapped table")
	}
	s := openTestStore(t, Options{})
	for round := range 30 {
		s.Set(Key{KindUser, 0, uint64(round % 3)}, fmt.Append(nil, round))
		must.NoError(t, s.RunMaintenance())
		count, size := s.countTables()
		must.Equal(t, count, 1)
		must.Equal(t, size < 1<<10, true)
	}
	must.Equal(t, s.loadRecords(KindUser), map[uint64]string{0: "27", 1: "28", 2: "29"})
}
