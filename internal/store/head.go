package store

import (
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// Owner is the session, queue or uplink that a Backlog belongs to. Its lock guards
// the backlog and its cursors, and is held for all their methods.
type Owner interface {
	sync.Locker
	// Dispatch is called, with the lock held and on any goroutine, when Peek may
	// return a new item or Unload may succeed. It must not block.
	Dispatch()
}

// Item is a backlog's reference to one message.
type Item struct {
	shared      *message.Shared // nil while the message is only on disk
	key         uint64          // zero if the message is only in memory
	sequence    uint64          // increases with each item that is appended to the head
	position    Position
	payloadSize uint32
	// Mark is a value of the owner's choice, such as a QoS or a delivery count. Small
	// numbers are stored in fewer bytes.
	Mark  uint32
	flags entryFlags
	// Requeued is set once the item has been through Requeue.
	Requeued bool
}

func (item *Item) isStored() bool { return item.key != 0 }

// Message returns the message of an item that Peek has just returned. It is valid until
// the next call to the backlog, unless the caller adds a reference.
func (item *Item) Message() *message.Shared { return item.shared }

// Size is the length of the payload.
func (item *Item) Size() int { return int(item.payloadSize) }

// Offset numbers the stored messages of a backlog from one, without gaps. It restarts
// only when the backlog is opened empty.
func (item *Item) Offset() uint64 { return item.key }

// Durable reports whether the item survives a restart.
func (item *Item) Durable() bool { return item.isStored() && item.flags&flagTransient == 0 }

// Recovered reports whether the item was queued when the broker crashed, so that it
// may have been delivered already.
func (item *Item) Recovered() bool { return item.flags&flagRecovered != 0 }

const (
	// totalCacheBytes is the memory for the messages in all heads. Each head may use
	// half of what remains, so stalled consumers never take all of it.
	totalCacheBytes = 16 << 20
	// minCacheBytes is granted to each head regardless.
	minCacheBytes = 4 << 10
	// maxIdleCacheBytes limits a head that has no reader.
	maxIdleCacheBytes = 64 << 10
	// A head reads minReadCount messages at first, and twice as many each time that
	// they are consumed, up to maxReadCount.
	minReadCount, maxReadCount = 16, 512
)

// headCacheTotals sums over all heads of a store.
type headCacheTotals struct {
	bytes       atomic.Int64 // of cached messages, in multiples of minCacheBytes
	readerCount atomic.Int32 // backlogs with hasReader set
}

// head caches the first items of a list, and reads ahead to refill that cache.
type head struct {
	store *Store
	list  *list
	owner Owner
	// backlog contains this head or, for a Cursor, is the backlog that it reads.
	backlog *Backlog

	items        ring
	loadedKey    uint64 // the last key that was appended to items
	lastSequence uint64
	cachedBytes  int
	generation   uint32 // incremented to discard the result of a read in progress
	readCount    uint16 // the size of the last read-ahead

	hasReader      bool // Peek was called since the last ReleaseCache
	isReading      bool
	isAwaitingSync bool // for the fsync of a QoS 2 message
}

func (h *head) isCursor() bool { return h != &h.backlog.head }

func (h *head) computeCacheLimit() int {
	limit := int(totalCacheBytes-h.store.headCaches.bytes.Load()) / 2
	if !h.hasReader {
		limit = min(limit, maxIdleCacheBytes)
	}
	return max(limit, minCacheBytes)
}

func (h *head) canCache(m *message.Message) bool {
	return h.cachedBytes+m.Size() <= h.computeCacheLimit()
}

// canCacheOversized reports whether to cache the next stored message whatever its
// size, because it would otherwise be read back at once.
func (h *head) canCacheOversized() bool {
	return h.items.len() == 0 && h.store.headCaches.bytes.Load() < totalCacheBytes/2
}

// cacheMessage transfers the caller's reference to m to item.
func (h *head) cacheMessage(item *Item, m *message.Shared) {
	item.shared = m
	h.addCachedBytes(m.MemoryBytes())
}

func (h *head) releaseMessage(item *Item) {
	if m := item.shared; m != nil {
		h.addCachedBytes(-m.MemoryBytes())
		item.shared = nil
		m.Release()
	}
}

// addCachedBytes updates the store's total only in multiples of minCacheBytes, so that
// most messages do not write to a counter that all cores share.
func (h *head) addCachedBytes(delta int) {
	oldUnits := h.cachedBytes / minCacheBytes
	h.cachedBytes += delta
	if unitDelta := h.cachedBytes/minCacheBytes - oldUnits; unitDelta != 0 {
		h.store.headCaches.bytes.Add(int64(unitDelta) * minCacheBytes)
	}
}

func (h *head) appendItem(e entry, m *message.Shared) {
	h.lastSequence++
	item := h.items.pushBack()
	item.key, item.sequence = e.key, h.lastSequence
	item.position, item.payloadSize = e.position, e.payloadSize
	item.Mark, item.flags = e.mark, e.flags
	item.Requeued = false
	h.cacheMessage(item, m)
}

func (h *head) setHasReader(hasReader bool) {
	if !h.isCursor() && !h.backlog.isDropped() && hasReader != h.hasReader {
		if hasReader {
			h.store.headCaches.readerCount.Add(1)
		} else {
			h.store.headCaches.readerCount.Add(-1)
		}
	}
	h.hasReader = hasReader
}

// Peek returns the next item with its message, or nil. If that item is being read from
// the disk, or awaits its fsync, Dispatch will follow.
func (h *head) Peek() *Item {
	if !h.hasReader {
		h.setHasReader(true)
	}
	if h.items.len() == 0 {
		h.readAhead()
		return nil
	}
	item := h.items.at(0)
	switch {
	case item.shared == nil:
		h.reloadMessages()
		return nil
	case item.isStored() && item.shared.QoS == 2 && !h.store.Synced(item.position+1):
		if !h.isAwaitingSync {
			h.isAwaitingSync = true
			h.store.Await(item.position+1, (*syncWaker)(h))
		}
		return nil
	}
	return item
}

// syncWaker is a head that waits for an fsync.
type syncWaker head

func (w *syncWaker) Wake() {
	w.owner.Lock()
	defer w.owner.Unlock()
	w.isAwaitingSync = false
	w.owner.Dispatch()
}

// popItem moves the item that Peek returned to dst. A stored message is released, so
// unacknowledged messages take no memory.
func (h *head) popItem(dst *Item) {
	*dst = *h.items.at(0)
	h.items.popFront()
	if dst.isStored() {
		h.releaseMessage(dst)
	}
	if h.items.len() < int(h.readCount)/2 && h.cachedBytes < maxReadBytes {
		h.readAhead()
	}
}

// ReleaseCache releases the cached messages that are also on disk, for when the last consumer
// has left. The next Peek reads them again.
func (h *head) ReleaseCache() {
	h.setHasReader(false)
	h.readCount = 0
	h.generation++
	for h.items.len() > 0 {
		item := h.items.at(h.items.len() - 1)
		if !item.isStored() || item.Requeued {
			break
		}
		h.releaseMessage(item)
		h.loadedKey = item.key - 1
		h.items.popBack()
	}
	for i := range h.items.len() {
		if item := h.items.at(i); item.isStored() {
			h.releaseMessage(item)
		}
	}
	h.items.shrink()
}

// resetAfter discards all items, and continues with the first key above key.
func (h *head) resetAfter(key uint64) {
	for i := range h.items.len() {
		h.releaseMessage(h.items.at(i))
	}
	h.items, h.loadedKey = ring{}, key
	h.generation++
}

func (h *head) readAhead() {
	if h.loadedKey < h.backlog.lastKey && !h.isReading {
		h.readCount = min(max(2*h.readCount, minReadCount), maxReadCount)
		h.startRead(keyRange{h.loadedKey + 1, h.backlog.lastKey}, int(h.readCount))
	}
}

// reloadMessages reads the messages of the first items, which were requeued or released.
func (h *head) reloadMessages() {
	if h.isReading {
		return
	}
	firstKey := h.items.at(0).key
	keys := keyRange{firstKey, firstKey}
	for i := 1; i < min(h.items.len(), maxReadCount); i++ {
		item := h.items.at(i)
		if item.shared != nil || item.key < keys.last || item.key > keys.last+minReadCount {
			break
		}
		keys.last = item.key
	}
	h.startRead(keys, maxReadCount)
}

// startRead reads up to maxCount messages on a worker, which then calls Dispatch.
func (h *head) startRead(keys keyRange, maxCount int) {
	h.isReading = true
	s, generation := h.store, h.generation
	isReadAhead := keys.first > h.loadedKey
	maxBytes := min(h.computeCacheLimit(), maxReadBytes)
	s.Go(func() {
		batch, lastKey, err := s.readBatch(h.list, keys, maxCount, maxBytes)
		if err != nil {
			s.logger.Error().Err(err).Msg("cannot read from the store; retrying")
			if !s.sleepUnlessStopped(journal.RetryDelay) {
				return
			}
		}
		h.owner.Lock()
		defer h.owner.Unlock()
		h.isReading = false
		switch {
		case err != nil || generation != h.generation:
		case isReadAhead:
			h.appendBatch(batch, lastKey)
		default:
			h.restoreMessages(batch, keyRange{keys.first, lastKey})
		}
		releaseBatch(batch)
		h.owner.Dispatch()
	})
}

func (h *head) appendBatch(batch []loadedEntry, lastKey uint64) {
	for _, loaded := range batch {
		switch {
		case loaded.key <= h.loadedKey: // a Commit appended it during the read
		case loaded.message == nil:
			h.discardDamaged(loaded.entry)
		default:
			h.appendItem(loaded.entry, loaded.message.AddRef())
		}
	}
	h.loadedKey = max(h.loadedKey, lastKey)
}

// restoreMessages gives the first items within keys their messages from batch.
func (h *head) restoreMessages(batch []loadedEntry, keys keyRange) {
	for i := 0; i < min(h.items.len(), 2*maxReadCount); i++ {
		item := h.items.at(i)
		if item.shared != nil || !keys.contains(item.key) {
			continue
		}
		if m := findMessage(batch, item.key); m != nil {
			h.cacheMessage(item, m.AddRef())
			continue
		}
		h.discardDamaged(entry{key: item.key, position: item.position, payloadSize: item.payloadSize})
		h.items.removeAt(i)
		i--
	}
}

// discardDamaged deletes an entry whose message is damaged. A Cursor only skips it.
func (h *head) discardDamaged(e entry) {
	if h.isCursor() {
		return
	}
	h.backlog.ready.add(-1, e.payloadSize)
	s := h.store
	s.memtable.Lock()
	if !h.list.isDropped {
		s.commitChange(change{operation{kind: opRemove, listID: h.list.id, entry: e}, h.list})
	}
	s.memtable.Unlock()
	s.reportLostMessage(e.position)
}
