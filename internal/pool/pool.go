// Package pool recycles byte slices in size classes, so that messages of any size pass
// through the broker without producing garbage.
package pool

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Size classes are powers of two up to Large. Above that, doubling would waste too much
// memory, so each power of two is divided into eight classes.
const (
	// MinCapacity is the minimum capacity that Borrow returns.
	MinCapacity = 1 << 8
	// LargeSize is the size above which slices are counted by [LargeBytes].
	LargeSize = 1 << largeBits

	largeBits = 20
	maxBits   = 30
)

var (
	// pools hold pointers to first bytes, as storing a slice would allocate.
	pools      [largeBits + 8*(maxBits-largeBits) + 1]sync.Pool
	largeBytes atomic.Uint64
)

// getSizeClass returns the largest size class whose size is at most n.
func getSizeClass(n int) int {
	exponent := bits.Len(uint(n)) - 1
	if exponent < largeBits {
		return exponent
	}
	return largeBits + 8*(exponent-largeBits) + n>>(exponent-3)&7
}

func getClassSize(class int) int {
	if class < largeBits {
		return 1 << class
	}
	steps := class - largeBits
	return (8 + steps%8) << (largeBits - 3 + steps/8)
}

// Borrow returns an empty slice with a capacity of at least n.
func Borrow(n int) []byte {
	if n > LargeSize {
		largeBytes.Add(uint64(n))
	}
	if n > 1<<maxBits {
		return make([]byte, 0, n)
	}
	class := getSizeClass(max(n, MinCapacity)-1) + 1
	if first, ok := pools[class].Get().(*byte); ok {
		return unsafe.Slice(first, getClassSize(class))[:0]
	}
	return make([]byte, 0, getClassSize(class))
}

// Recycle adds b to the pool. b need not come from Borrow, but must have no other
// reference.
func Recycle(b []byte) {
	if cap(b) >= MinCapacity && cap(b) <= 1<<maxBits {
		pools[getSizeClass(cap(b))].Put(unsafe.SliceData(b))
	}
}

// Move copies b to a slice with a capacity of at least n, and recycles b.
func Move(b []byte, n int) []byte {
	moved := append(Borrow(n), b...)
	Recycle(b)
	return moved
}

// NextCapacity returns the capacity to allocate for the first needed bytes of a declared total.
// It is less than maxGrowthFactor times needed, so a declared size alone reserves little
// memory. Successive results end exactly at total, so little is copied.
func NextCapacity(needed, total, maxGrowthFactor int) int {
	for total/maxGrowthFactor >= needed {
		total /= maxGrowthFactor
	}
	return total
}

// LargeBytes returns the cumulative size of all Borrow calls above [LargeSize]. The pool
// frees such slices only in a garbage collection, and reusing them triggers none, so the
// heap trimmer must count them as allocations.
func LargeBytes() uint64 { return largeBytes.Load() }
