package amqp

import (
	"cmp"
	"iter"
	"slices"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/clock"
)

// unackedDelivery is a delivery that the client has not settled.
type unackedDelivery struct {
	tag            uint64
	receipt        queue.Receipt
	firstCheckedAt clock.Time // set by the first checkTimeouts after the delivery
}

// isTombstone reports whether d was settled out of order and only occupies its index.
func (d *unackedDelivery) isTombstone() bool { return d.receipt.Consumer() == nil }

// maxIdleUnackedCapacity is the largest capacity that an empty unackedList retains.
const maxIdleUnackedCapacity = 2048

// unackedList holds a channel's unacknowledged deliveries in ascending tag order.
type unackedList struct {
	entries    []unackedDelivery // entries before startIndex are removed
	startIndex int
	count      int
}

// add appends an entry for tag and returns its receipt, which the caller must fill.
func (u *unackedList) add(tag uint64) *queue.Receipt {
	if len(u.entries) == cap(u.entries) && u.count <= len(u.entries)/2 {
		u.compact()
	}
	u.entries = append(u.entries, unackedDelivery{})
	u.count++
	d := &u.entries[len(u.entries)-1]
	d.tag = tag
	return &d.receipt
}

func (u *unackedList) compact() {
	retained := u.entries[:0]
	for d := range u.all() {
		retained = append(retained, *d)
	}
	u.entries, u.startIndex = retained, 0
}

func (u *unackedList) all() iter.Seq[*unackedDelivery] {
	return func(yield func(*unackedDelivery) bool) {
		for i := u.startIndex; i < len(u.entries); i++ {
			if d := &u.entries[i]; !d.isTombstone() && !yield(d) {
				return
			}
		}
	}
}

// remove moves the delivery with the given tag to dst. If multiple is true it also moves
// all earlier ones, and tag 0 selects all. It returns false if tag is unknown.
func (u *unackedList) remove(dst []unackedDelivery, tag uint64, multiple bool) ([]unackedDelivery, bool) {
	rest := u.entries[u.startIndex:]
	first, end := 0, len(rest)
	if tag != 0 || !multiple {
		i := findTagIndex(rest, tag)
		if i < 0 || rest[i].isTombstone() {
			return dst, false
		}
		end = i + 1
		if !multiple {
			first = i
		}
	}
	for i := first; i < end; i++ {
		if !rest[i].isTombstone() {
			dst = append(dst, rest[i])
			rest[i].receipt = queue.Receipt{}
			u.count--
		}
	}
	if first == 0 {
		u.startIndex += end
	}
	if u.count == 0 {
		u.entries, u.startIndex = u.entries[:0], 0
		if cap(u.entries) > maxIdleUnackedCapacity {
			u.entries = nil
		}
	}
	return dst, true
}

// findTagIndex returns the index of tag in list, or -1.
func findTagIndex(list []unackedDelivery, tag uint64) int {
	if len(list) > 0 {
		// Tags are usually consecutive.
		if i := tag - list[0].tag; i < uint64(len(list)) && list[i].tag == tag {
			return int(i)
		}
	}
	if i, found := slices.BinarySearchFunc(list, tag, func(d unackedDelivery, tag uint64) int { return cmp.Compare(d.tag, tag) }); found {
		return i
	}
	return -1
}

// restore reinserts removed deliveries. Their tombstones usually still exist, so the cost
// of a rollback is proportional to len(deliveries) and not to the list's length.
func (u *unackedList) restore(deliveries []unackedDelivery) {
	for ; len(deliveries) > 0; deliveries = deliveries[1:] {
		i := findTagIndex(u.entries, deliveries[0].tag)
		if i < 0 {
			break
		}
		u.entries[i], u.startIndex = deliveries[0], min(u.startIndex, i)
		u.count++
	}
	if len(deliveries) > 0 {
		u.compact()
		u.entries, u.count = append(u.entries, deliveries...), u.count+len(deliveries)
		slices.SortFunc(u.entries, func(a, b unackedDelivery) int { return cmp.Compare(a.tag, b.tag) })
	}
}
