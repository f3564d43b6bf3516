package store

import (
	"math/rand/v2"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// On 32-bit systems Badger corrupts a table that outgrows its first buffer, which
// only full tables with values of several sizes reveal.
func TestRepeatedCompactionPreservesRecords(t *testing.T) {
	const keyCount, roundCount = 1200, 3
	s := openTestStore(t, Options{})
	makeValue := func(key, round uint64) []byte {
		v := make([]byte, []uint64{50, 2100, 4500, 8900}[key*4/keyCount])
		_, _ = rand.NewChaCha8([32]byte{byte(key), byte(key >> 8), byte(round)}).Read(v)
		return v
	}
	for round := range uint64(roundCount) {
		for i, key := range rand.New(rand.NewPCG(round, 0)).Perm(keyCount) {
			s.Set(Key{KindUser, 0, uint64(key)}, makeValue(uint64(key), round))
			if i%500 == 0 {
				must.NoError(t, s.RunMaintenance())
			}
		}
	}
	count, size := s.countTables()
	must.Equal(t, count > 8 && size < 2*s.checkpointer.getDB().Size()+minLevel0Tables<<19, true)
	must.Equal(t, s.Stats().Damage, nil)
	s.closeStore()
	s.reopen()
	found := s.loadRecords(KindUser)
	for key := range uint64(keyCount) {
		must.Equal(t, found[key] == string(makeValue(key, roundCount-1)), true)
	}
	must.Equal(t, s.Stats().Damage, nil)
}

func TestLargestPageFitsInBlock(t *testing.T) {
	entries := make([]entry, maxEntriesPerPage)
	for i := range entries {
		n := uint32(i)
		entries[i] = entry{key: uint64(i) << 55, position: Position(i%2) << 62, frameLength: ^n, payloadSize: 1, mark: ^n, refCount: uint16(^n)}
	}
	const blockSize = 16 << 10
	const overhead = 64 // the key, the checksum and Badger's own
	must.Equal(t, len(appendPage(nil, entries))+overhead < blockSize, true)
}
