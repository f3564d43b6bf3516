// Package hashtable implements a hash table whose entries contain their own keys. The table stores
// only a hash and a pointer, so an entry takes half the memory of a Go map entry. That matters
// because the broker has several entries per client.
package hashtable

import "hash/maphash"

// minSlots is the size of the smallest table.
const minSlots = 16

var seed = maphash.MakeSeed()

// Hash is the hash of a key.
type Hash uint32

// HashOf returns the hash of key.
func HashOf(key string) Hash { return Hash(maphash.String(seed, key)) }

// HashOfBytes is HashOf for a byte slice.
func HashOfBytes(key []byte) Hash { return Hash(maphash.Bytes(seed, key)) }

// Table is a hash table with linear probing, which shrinks as entries are removed. The zero value
// is an empty table. It is not safe for concurrent modification.
type Table[T any] struct {
	hashes  []Hash
	entries []*T // nil in a free slot; the length is a power of two
	count   int
}

// Len returns the number of entries.
func (t *Table[T]) Len() int { return t.count }

func (t *Table[T]) wrapIndex(n int) int { return n & (len(t.entries) - 1) }

// Find returns the entry with hash h for which hasKey returns true, or nil.
func (t *Table[T]) Find(h Hash, hasKey func(*T) bool) *T {
	if t.count == 0 {
		return nil
	}
	for i := t.wrapIndex(int(h)); t.entries[i] != nil; i = t.wrapIndex(i + 1) {
		if t.hashes[i] == h && hasKey(t.entries[i]) {
			return t.entries[i]
		}
	}
	return nil
}

// Add inserts entry with hash h. The table must not already contain its key.
func (t *Table[T]) Add(h Hash, entry *T) {
	if 8*t.count >= 7*len(t.entries) {
		t.resize(max(2*len(t.entries), minSlots))
	}
	t.insertEntry(h, entry)
	t.count++
}

func (t *Table[T]) insertEntry(h Hash, entry *T) {
	i := t.wrapIndex(int(h))
	for t.entries[i] != nil {
		i = t.wrapIndex(i + 1)
	}
	t.hashes[i], t.entries[i] = h, entry
}

func (t *Table[T]) resize(slotCount int) {
	hashes, entries := t.hashes, t.entries
	t.hashes, t.entries = make([]Hash, slotCount), make([]*T, slotCount)
	for i, entry := range entries {
		if entry != nil {
			t.insertEntry(hashes[i], entry)
		}
	}
}

// Remove deletes entry, which must be in the table with hash h.
func (t *Table[T]) Remove(h Hash, entry *T) {
	freeSlot := t.wrapIndex(int(h))
	for t.entries[freeSlot] != entry {
		freeSlot = t.wrapIndex(freeSlot + 1)
	}
	// Backward-shift deletion: move each entry whose probe sequence crosses the free slot into it,
	// or Find would stop before reaching that entry.
	for i := t.wrapIndex(freeSlot + 1); t.entries[i] != nil; i = t.wrapIndex(i + 1) {
		if t.wrapIndex(i-int(t.hashes[i])) >= t.wrapIndex(i-freeSlot) {
			t.hashes[freeSlot], t.entries[freeSlot] = t.hashes[i], t.entries[i]
			freeSlot = i
		}
	}
	t.entries[freeSlot] = nil
	t.count--
	if len(t.entries) > minSlots && 8*t.count < len(t.entries) {
		t.resize(len(t.entries) / 2)
	}
}

// All returns the entries in unspecified order.
func (t *Table[T]) All() []*T {
	all := make([]*T, 0, t.count)
	for _, entry := range t.entries {
		if entry != nil {
			all = append(all, entry)
		}
	}
	return all
}
