package hashtable

import (
	"math/rand/v2"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestTableAgreesWithBuiltinMap(t *testing.T) {
	const keyCount = 500
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		hashes := make([]Hash, keyCount) // includes collisions and probe sequences that wrap around
		for i := range hashes {
			hashes[i] = Hash(random.Uint32N(1<<(seed+3)) - 4)
		}
		var table Table[int]
		model := map[int]*int{}
		for step := range 8 * keyCount {
			key, isFilling := random.IntN(keyCount), step < 3*keyCount
			found := table.Find(hashes[key], func(n *int) bool { return *n == key })
			must.Equal(t, found == model[key], true)
			switch {
			case found == nil && isFilling:
				model[key] = &key
				table.Add(hashes[key], &key)
			case found != nil && (!isFilling || step%4 == 0):
				delete(model, key)
				table.Remove(hashes[key], found)
			}
		}
		must.Equal(t, []int{table.Len(), len(table.All())}, []int{len(model), len(model)})
		if len(table.entries) > max(8*table.Len(), minSlots) {
			t.Errorf("the table has %d slots for %d entries, expected at most 8 per entry or minSlots", len(table.entries), table.Len())
		}
	}
}
