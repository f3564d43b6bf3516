package clock

import "math/bits"

const (
	slotBits   = 6 // so that a level's occupancy fits one uint64
	slotCount  = 1 << slotBits
	levelCount = (63 + slotBits - 1) / slotBits // enough for every positive Time
)

// Entry is a deadline in a [Wheel]. Embed it in its owner; the zero value is
// not set. It must not be copied while it is set.
type Entry[T any] struct {
	at    Time
	next  *Entry[T]
	link  **Entry[T] // the list head or next field that points to this entry
	owner T
}

// At returns the deadline, or zero if the entry is not set.
func (e *Entry[T]) At() Time { return e.at }

func (e *Entry[T]) push(head **Entry[T]) {
	e.next, e.link = *head, head
	if e.next != nil {
		e.next.link = &e.next
	}
	*head = e
}

// Wheel is a hierarchical timing wheel with a resolution of one millisecond.
// Setting and stopping take constant time and allocate nothing. The zero value
// is empty. It is not safe for concurrent use.
//
// An entry sits on the level of the highest base-64 digit in which its deadline
// differs from now, in the slot that this digit names. When now reaches that
// slot, its entries move down.
type Wheel[T any] struct {
	now      Time
	due      *Entry[T]
	occupied [levelCount]uint64 // a bit may outlive its slot's entries
	slots    [levelCount][slotCount]*Entry[T]
}

// Set makes Pop return owner from the time at, replacing any deadline of e. If at is
// zero, it only stops e.
func (w *Wheel[T]) Set(e *Entry[T], at Time, owner T) {
	w.Stop(e)
	if at != 0 {
		e.at, e.owner = at, owner
		w.insert(e)
	}
}

// Stop removes e if it is set.
func (w *Wheel[T]) Stop(e *Entry[T]) {
	if e.link == nil {
		return
	}
	*e.link = e.next
	if e.next != nil {
		e.next.link = e.link
	}
	*e = Entry[T]{}
}

// Pop removes one entry that is due at now and returns its owner.
func (w *Wheel[T]) Pop(now Time) (owner T, ok bool) {
	for w.due == nil {
		head, start := w.findEarliestSlot()
		if head == nil || start > now {
			w.now = max(w.now, now)
			return owner, false
		}
		w.now = start
		e := *head
		*head = nil
		for e != nil {
			next := e.next
			w.insert(e)
			e = next
		}
	}
	owner = w.due.owner
	w.Stop(w.due)
	return owner, true
}

// Next returns when Pop must next be called, or zero if the wheel is empty. That
// may be before the first deadline, at most once per level.
func (w *Wheel[T]) Next() Time {
	if w.due != nil {
		return w.due.at
	}
	_, start := w.findEarliestSlot()
	return start
}

func (w *Wheel[T]) insert(e *Entry[T]) {
	if e.at <= w.now {
		e.push(&w.due)
		return
	}
	level := (bits.Len64(uint64(e.at^w.now)) - 1) / slotBits
	slot := e.at >> (level * slotBits) % slotCount
	w.occupied[level] |= 1 << slot
	e.push(&w.slots[level][slot])
}

// findEarliestSlot returns the first slot that holds an entry, and when it starts.
func (w *Wheel[T]) findEarliestSlot() (head **Entry[T], start Time) {
	for level := range levelCount {
		for w.occupied[level] != 0 {
			slot := bits.TrailingZeros64(w.occupied[level])
			head = &w.slots[level][slot]
			if *head != nil {
				shift := level * slotBits
				return head, (w.now>>shift&^(slotCount-1) | Time(slot)) << shift
			}
			w.occupied[level] &^= 1 << slot
		}
	}
	return nil, 0
}
