package store

import (
	"math/bits"
	"sync"
)

// ring is a double-ended queue of items that allocates on first use.
type ring struct {
	slots        []Item // its length is a power of two
	start, count int32
}

// maxIdleRingSlots is the most slots that an empty ring keeps for the next burst.
// Larger buffers go to ringPools, which is indexed by the bit length of the size.
const maxIdleRingSlots = 64

var ringPools [32]sync.Pool

func getRingPool(size int) *sync.Pool { return &ringPools[bits.Len(uint(size))] }

func (r *ring) len() int { return int(r.count) }

func (r *ring) at(i int) *Item { return &r.slots[(int(r.start)+i)&(len(r.slots)-1)] }

func (r *ring) resize(size int) {
	var slots []Item
	if pooled, ok := getRingPool(size).Get().(*[]Item); ok {
		slots = *pooled
	} else {
		slots = make([]Item, size)
	}
	for i := range r.len() {
		slots[i], r.at(i).shared = *r.at(i), nil
	}
	if len(r.slots) > maxIdleRingSlots {
		getRingPool(len(r.slots)).Put(new(r.slots))
	}
	r.slots, r.start = slots, 0
}

func (r *ring) reserve(extraCount int) {
	size := max(len(r.slots), 1)
	for size < r.len()+extraCount {
		size *= 2
	}
	if size != len(r.slots) {
		r.resize(size)
	}
}

func (r *ring) shrink() {
	size := len(r.slots)
	for size > 0 && size/2 >= r.len() {
		size /= 2
	}
	if size != len(r.slots) {
		r.resize(size)
	}
}

// pushBack returns a new last slot, for the caller to fill.
func (r *ring) pushBack() *Item {
	if r.len() == len(r.slots) {
		r.reserve(1)
	}
	r.count++
	return r.at(r.len() - 1)
}

func (r *ring) popFront() {
	r.at(0).shared = nil
	r.start = (r.start + 1) & int32(len(r.slots)-1)
	r.count--
	if r.count == 0 && len(r.slots) > maxIdleRingSlots {
		r.resize(maxIdleRingSlots)
	}
}

func (r *ring) popBack() {
	r.count--
	*r.at(r.len()) = Item{}
}

func (r *ring) removeAt(i int) {
	for ; i > 0; i-- {
		*r.at(i) = *r.at(i - 1)
	}
	r.popFront()
}

// mergeSorted inserts items, which are sorted by sequence. It moves only the
// elements that precede them.
func (r *ring) mergeSorted(items []Item) {
	r.reserve(len(items))
	r.start = (r.start - int32(len(items))) & int32(len(r.slots)-1)
	r.count += int32(len(items))
	for to, from := 0, len(items); len(items) > 0; to++ {
		if from < r.len() && r.at(from).sequence <= items[0].sequence {
			*r.at(to) = *r.at(from)
			from++
		} else {
			*r.at(to), items = items[0], items[1:]
		}
	}
}
