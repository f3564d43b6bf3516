package store

import (
	"cmp"
	"slices"
	"sync"
)

// messageCounts is a number of messages and their payload bytes.
type messageCounts struct{ count, bytes int64 }

// add counts one message. sign is +1 or -1.
func (c *messageCounts) add(sign int64, payloadSize uint32) {
	c.count += sign
	c.bytes += sign * int64(payloadSize)
}

// Backlog is the ordered messages that wait for one session, queue or uplink. Only a
// short head is in memory, whatever its length. A transient message is not written
// to the journal as long as the consumer keeps up.
//
// An item is pending from Push until Commit, and then ready until Take. After that it
// belongs to the owner, who passes it to exactly one of Remove, RemoveIn and Requeue.
// The Owner's lock is held for every method.
type Backlog struct {
	head
	ready      messageCounts
	pending    messageCounts
	takenCount int
	lastKey    uint64 // the highest key that was committed
	// purgedKey is the highest key at the last Purge, or maxListKey after Drop.
	purgedKey uint64
}

var backlogPool = sync.Pool{New: func() any { return new(Backlog) }}

// OpenBacklog returns the backlog with id, which has the messages that start-up found
// or that Unload left.
func (s *Store) OpenBacklog(id ID, owner Owner) *Backlog {
	b := backlogPool.Get().(*Backlog)
	s.memtable.Lock()
	defer s.memtable.Unlock()
	l, counts := s.memtable.openList(id)
	b.head = head{store: s, list: l, owner: owner, backlog: b}
	b.lastKey, b.ready = l.maxKey, counts
	if counts.count == 0 {
		b.loadedKey = b.lastKey
	}
	return b
}

// Len is the number of ready and pending messages.
func (b *Backlog) Len() int64 { return b.ready.count + b.pending.count }

// Bytes is the payload size of the messages that Len counts.
func (b *Backlog) Bytes() int64 { return b.ready.bytes + b.pending.bytes }

// LastOffset is the highest Offset so far.
func (b *Backlog) LastOffset() uint64 { return b.lastKey }

// Idle reports whether no item is pending, ready or taken.
func (b *Backlog) Idle() bool { return b.ready.count == 0 && b.pending.count == 0 && b.takenCount == 0 }

func (b *Backlog) isDropped() bool { return b.purgedKey == maxListKey }

// Push appends the current message of tx, which must then be committed. It returns
// true if the message went directly to the head, so that the owner can dispatch now.
// Otherwise Commit calls Dispatch.
func (b *Backlog) Push(tx *Tx, mark uint32, isDurable bool) bool {
	published := tx.getCurrentMessage()
	if isDurable || tx.isDeliveryDelayed || b.loadedKey < b.lastKey || b.pending.count > 0 || !b.canCache(published.message) {
		b.PushToJournal(tx, mark, isDurable)
		return false
	}
	e := entry{mark: mark, payloadSize: uint32(len(published.message.Payload)), flags: flagTransient}
	b.ready.add(+1, e.payloadSize)
	b.appendItem(e, published.AddRef())
	return true
}

// PushToJournal is a Push that writes even a transient message to the journal.
func (b *Backlog) PushToJournal(tx *Tx, mark uint32, isDurable bool) {
	e := entry{mark: mark, payloadSize: uint32(len(tx.getCurrentMessage().message.Payload))}
	if !isDurable {
		e.flags = flagTransient
	}
	b.pending.add(+1, e.payloadSize)
	tx.addPut(b.list, e, b)
}

// onPushCommitted makes a pending entry ready, and takes the owner's lock for that.
// Commits on different goroutines may arrive out of order; a read then fills the gap.
func (b *Backlog) onPushCommitted(e entry, published *txMessage) {
	b.owner.Lock()
	defer b.owner.Unlock()
	b.pending.add(-1, e.payloadSize)
	if e.key <= b.purgedKey {
		b.owner.Dispatch() // the owner may be waiting for a message that Len counted
		return
	}
	b.ready.add(+1, e.payloadSize)
	b.lastKey = max(b.lastKey, e.key)
	if b.hasReader && e.key == b.loadedKey+1 && (b.canCache(published.message) || b.canCacheOversized()) {
		b.loadedKey++
		b.appendItem(e, published.AddRef())
	}
	b.owner.Dispatch()
}

// Take transfers the item that Peek returned to the owner, who must no longer use its Message.
func (b *Backlog) Take() (item Item) {
	b.TakeTo(&item)
	return item
}

// TakeTo is Take without a copy of the item.
func (b *Backlog) TakeTo(item *Item) {
	b.popItem(item)
	b.ready.add(-1, item.payloadSize)
	b.takenCount++
}

// releaseTaken ends the owner's use of item, and reports whether it is in the journal.
func (b *Backlog) releaseTaken(item *Item) (isStored bool) {
	b.takenCount--
	b.releaseMessage(item)
	return item.isStored()
}

// fillRemoval makes c, which is zero or another removal, the removal of a stored item.
func (b *Backlog) fillRemoval(c *change, item *Item) *change {
	c.kind = opRemove
	c.listID, c.list = b.list.id, b.list
	c.entry.key, c.entry.payloadSize = item.key, item.payloadSize
	return c
}

// Remove deletes taken items. The deletion is fsynced within a second, or with the
// next change that a client waits for.
func (b *Backlog) Remove(items ...Item) {
	var w recordWriter
	var c change
	isRecordOpen, isDurable := false, false
	for i := range items {
		if !b.releaseTaken(&items[i]) || b.isDropped() {
			continue
		}
		if !isRecordOpen {
			b.store.memtable.Lock()
			isRecordOpen = true
			w = b.store.beginRecord()
			w.beginOperations()
		}
		isDurable = isDurable || items[i].Durable()
		w.appendChange(b.fillRemoval(&c, &items[i]))
	}
	if isRecordOpen {
		w.commit(isDurable)
		b.store.memtable.Unlock()
	}
}

// RemoveIn deletes a taken item as part of tx.
func (b *Backlog) RemoveIn(tx *Tx, item Item) {
	if b.releaseTaken(&item) {
		tx.addChange(item.Durable(), *b.fillRemoval(new(change), &item))
	}
}

// SaveMark stores the Mark of a taken item, which Requeue keeps only in memory. It
// returns zero if the item is not durable.
func (b *Backlog) SaveMark(item *Item) Position {
	if !item.Durable() || b.isDropped() {
		return 0
	}
	b.store.memtable.Lock()
	defer b.store.memtable.Unlock()
	return b.store.commitChange(b.newMarkChange(item))
}

// SaveMarkIn is SaveMark as part of tx.
func (b *Backlog) SaveMarkIn(tx *Tx, item *Item) {
	if item.Durable() && !b.isDropped() {
		tx.addChange(true, b.newMarkChange(item))
	}
}

func (b *Backlog) newMarkChange(item *Item) change {
	return change{operation{kind: opMark, listID: b.list.id, entry: entry{key: item.key, mark: item.Mark}}, b.list}
}

// Requeue makes taken items ready again, in their original order. It sorts items.
func (b *Backlog) Requeue(items ...Item) {
	if b.isDropped() {
		b.Remove(items...)
		return
	}
	for i := range items {
		items[i].Requeued = true
		b.ready.add(+1, items[i].payloadSize)
	}
	b.takenCount -= len(items)
	slices.SortFunc(items, func(x, y Item) int { return cmp.Or(cmp.Compare(x.sequence, y.sequence), cmp.Compare(x.key, y.key)) })
	b.items.mergeSorted(items)
}

// RequeueFirst puts taken items before all others, except those of earlier calls. An
// owner uses it to read their messages again, for example to dead-letter them.
func (b *Backlog) RequeueFirst(items ...Item) {
	for i := range items {
		items[i].sequence = 0
	}
	b.Requeue(items...)
}

// Purge deletes the ready messages and returns their number.
func (b *Backlog) Purge() (int64, Position) {
	s, count := b.store, max(b.ready.count, 0)
	s.memtable.Lock()
	defer s.memtable.Unlock()
	if b.isDropped() || b.list.maxKey == 0 {
		b.discardReady(b.purgedKey)
		return count, 0
	}
	w := s.beginRecord()
	w.beginOperations()
	for i := range b.items.len() {
		if item := b.items.at(i); item.isStored() {
			w.appendChange(b.fillRemoval(new(change), item))
		}
	}
	if b.loadedKey < b.list.maxKey {
		w.appendChange(new(newClearChange(b.list, keyRange{b.loadedKey + 1, b.list.maxKey})))
	}
	b.lastKey = b.list.maxKey
	b.discardReady(b.lastKey)
	return count, w.commit(true)
}

func (b *Backlog) discardReady(purgedKey uint64) {
	b.resetAfter(b.lastKey)
	b.ready, b.purgedKey = messageCounts{}, purgedKey
}

// Close releases an Idle backlog, whose id can then be opened again.
func (b *Backlog) Close() {
	b.setHasReader(false)
	b.store.memtable.Lock()
	defer b.store.memtable.Unlock()
	b.store.memtable.closeList(b.list)
}

// Unload releases a backlog that has had ReleaseCache and has no Cursor, and leaves its
// messages to the next OpenBacklog. Only saved marks are preserved. It returns false,
// and does nothing, while an item is only in memory or an operation is in progress.
func (b *Backlog) Unload() bool {
	if b.hasReader || b.isReading || b.isAwaitingSync || b.takenCount > 0 || b.pending.count > 0 {
		return false
	}
	for i := range b.items.len() {
		if !b.items.at(i).isStored() {
			return false
		}
	}
	b.resetAfter(0)
	if b.Idle() {
		b.Close()
	} else {
		m := &b.store.memtable
		m.Lock()
		b.list.unloaded = b.ready
		m.packList(b.list)
		m.Unlock()
	}
	*b = Backlog{}
	backlogPool.Put(b)
	return true
}

// UnloadedCounts returns the Len and Bytes of an unloaded backlog.
func (s *Store) UnloadedCounts(id ID) (count, bytes int64) {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	counts := s.memtable.getUnloadedCounts(id)
	return counts.count, counts.bytes
}

// Drop permanently deletes the backlog and its id. Taken items must still be removed
// or requeued, and Push must not be called again.
func (b *Backlog) Drop() Position {
	b.markDropped()
	return b.store.dropList(b.list)
}

// DropIn is Drop as part of tx, which must then be committed. The backlog is empty at
// once. Unless tx also pushes to a backlog, Commit may be called with or without the
// owner's lock. Dropping an empty backlog does not make tx durable.
func (b *Backlog) DropIn(tx *Tx) {
	b.markDropped()
	tx.DropList(b.list.id)
}

func (b *Backlog) markDropped() {
	b.setHasReader(false)
	b.discardReady(maxListKey)
}

// Cursor reads a backlog's stored messages without consuming them.
type Cursor struct{ head }

// NewCursor returns a cursor at the first message whose Offset is at least offset.
// Call ReleaseCache when it is no longer needed.
func (b *Backlog) NewCursor(offset uint64) *Cursor {
	c := &Cursor{head{store: b.store, list: b.list, owner: b.owner, backlog: b}}
	c.Seek(offset)
	return c
}

// Seek moves the cursor to offset.
func (c *Cursor) Seek(offset uint64) { c.resetAfter(max(offset, 1) - 1) }

// Advance moves past the item that Peek returned.
func (c *Cursor) Advance() { c.popItem(new(Item)) }

// AtEnd reports whether the cursor has passed every message so far.
func (c *Cursor) AtEnd() bool { return c.items.len() == 0 && c.loadedKey >= c.backlog.lastKey }
