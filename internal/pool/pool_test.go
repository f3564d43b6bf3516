package pool

import "testing"

func TestBorrowUsesSmallestSufficientSizeClass(t *testing.T) {
	for class := getSizeClass(MinCapacity) + 1; class < len(pools); class++ {
		below, size := getClassSize(class-1), getClassSize(class)
		if getSizeClass(size) != class || getSizeClass(size-1) != class-1 || size > 2*below || size > LargeSize && size > below+below/8 {
			t.Errorf("class %d has %d bytes, after %d", class, size, below)
		}
	}
	for n, expected := range map[int]int{0: 256, 256: 256, 257: 512, LargeSize: LargeSize, LargeSize + 1: LargeSize + LargeSize/8, 2*LargeSize + 1: 2*LargeSize + LargeSize/4} {
		if b := Borrow(n); len(b) != 0 || cap(b) != expected {
			t.Errorf("%d bytes get %d of %d", n, len(b), cap(b))
		}
	}
}

// Under the race detector, which checks unsafe.Slice, this also shows that no slice grows past its memory.
func TestRecycledExternalSliceIsNotReusedBeyondItsCapacity(t *testing.T) {
	for _, size := range []int{255, 511, LargeSize + 1, 2*LargeSize - 1} {
		foreign := make([]byte, size)
		Recycle(foreign)
		for _, n := range []int{size + 1, size, size * 7 / 8, size / 2} {
			if b := Borrow(n); cap(b) < n || &b[:1][0] == &foreign[0] && cap(b) > size {
				t.Errorf("after a slice of %d bytes, %d get %d", size, n, cap(b))
			}
		}
	}
}

func TestOnlyLargeSlicesAreCounted(t *testing.T) {
	before := LargeBytes()
	moved := Move(append(Borrow(LargeSize), "kept"...), LargeSize+1)
	if counted := LargeBytes() - before; counted != LargeSize+1 || string(moved) != "kept" {
		t.Errorf("counted %d bytes, and moved %q", counted, moved)
	}
}
