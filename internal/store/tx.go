package store

import (
	"math"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// change is an operation and the list that it edits, if any.
type change struct {
	operation
	list *list
}

func newClearChange(l *list, keys keyRange) change {
	return change{operation{kind: opClear, listID: l.id, entry: entry{key: keys.first}, lastKey: keys.last}, l}
}

// txMessage is a message of a transaction.
type txMessage struct {
	message  *message.Message
	shared   *message.Shared // created when the first backlog caches the message
	putCount int
	entry    entry // where the message was written
}

// AddRef implements message.Retainer.
func (m *txMessage) AddRef() *message.Shared {
	if m.shared == nil {
		m.shared = m.message.Share()
	}
	return m.shared.AddRef()
}

// txChange is a change in a transaction.
type txChange struct {
	change
	messageIndex int      // for an opPut
	backlog      *Backlog // for an opPut that is assigned the backlog's next key
	isDrop       bool     // only listID is set, and that list is deleted permanently
}

// Tx collects changes for one journal record, so that a crash preserves all of them or
// none. The zero value is empty, and Commit empties it for reuse.
type Tx struct {
	messages          []txMessage
	changes           []txChange
	values            []byte // the storage of the changes' values
	wakers            []Waker
	isDurable         bool
	isDeliveryDelayed bool
}

// Publish makes m the message that Backlog.Push and Index.Put add from now on. m must
// stay unchanged until Commit, and is written at most once.
func (tx *Tx) Publish(m *message.Message) {
	tx.messages = append(tx.messages, txMessage{})
	tx.getCurrentMessage().message = m
}

// Retainer returns the Retainer of the current message, which is valid until the next Publish.
func (tx *Tx) Retainer() message.Retainer { return tx.getCurrentMessage() }

// DelayDeliveryUntilSync withholds the transaction's QoS 2 messages from all consumers until it is
// Synced. Call it before any Push.
func (tx *Tx) DelayDeliveryUntilSync() { tx.isDeliveryDelayed = true }

// IsDeliveryDelayed reports whether messages must pass through a backlog, even to a consumer that
// could receive them at once.
func (tx *Tx) IsDeliveryDelayed() bool { return tx.isDeliveryDelayed }

// Notify makes Commit wake waker, once the changes of tx can be read.
func (tx *Tx) Notify(waker Waker) { tx.wakers = append(tx.wakers, waker) }

// Set stores a record.
func (tx *Tx) Set(key Key, value []byte) {
	start := len(tx.values)
	tx.values = append(tx.values, value...)
	tx.addChange(true, change{operation: operation{kind: opSet, key: key, value: tx.values[start:]}})
}

// Create is Set for a key that has no record. If the record is deleted before the next
// checkpoint, that checkpoint writes nothing for it.
func (tx *Tx) Create(key Key, value []byte) {
	tx.Set(key, value)
	tx.changes[len(tx.changes)-1].isCreate = true
}

// Delete deletes a record.
func (tx *Tx) Delete(key Key) {
	tx.addChange(true, change{operation: operation{kind: opDelete, key: key}})
}

// DropList permanently deletes the list with id, which is not open or is unloaded. For
// an open one, use Backlog.DropIn or Index.DropIn.
func (tx *Tx) DropList(id ID) {
	tx.changes = append(tx.changes, txChange{change: change{operation: operation{listID: id}}, isDrop: true})
}

func (tx *Tx) addChange(isDurable bool, c change) {
	tx.changes = append(tx.changes, txChange{change: c})
	tx.isDurable = tx.isDurable || isDurable
}

func (tx *Tx) getCurrentMessage() *txMessage { return &tx.messages[len(tx.messages)-1] }

// addPut adds the current message to l. backlog is nil if e has its key already.
func (tx *Tx) addPut(l *list, e entry, backlog *Backlog) {
	tx.getCurrentMessage().putCount++
	tx.changes = append(tx.changes, txChange{})
	c := &tx.changes[len(tx.changes)-1] // filled in place, which avoids copying it
	c.kind, c.entry = opPut, e
	c.listID, c.list = l.id, l
	c.messageIndex, c.backlog = len(tx.messages)-1, backlog
	tx.isDurable = tx.isDurable || e.flags&flagTransient == 0
}

func (tx *Tx) reset() {
	for i := range tx.messages {
		if shared := tx.messages[i].shared; shared != nil {
			shared.Release()
		}
		tx.messages[i] = txMessage{}
	}
	tx.messages = tx.messages[:0]
	if len(tx.changes)+len(tx.wakers) > 0 { // most transient messages have neither
		clear(tx.changes)
		clear(tx.wakers)
		tx.changes, tx.wakers = tx.changes[:0], tx.wakers[:0]
		tx.values = tx.values[:0]
	}
	tx.isDurable, tx.isDeliveryDelayed = false, false
}

// Commit appends tx to the journal, and notifies the owners of the backlogs that it
// pushed to. If there are any, the caller must hold no owner's lock. Commit never waits
// for the disk: a reply that confirms tx must wait until the returned position is
// Synced. That position is zero if nothing in tx is durable.
func (s *Store) Commit(tx *Tx) Position {
	var position Position
	if len(tx.changes) > 0 {
		s.memtable.Lock()
		position = s.appendTx(tx)
		s.memtable.Unlock()
		for i := range tx.changes {
			if c := &tx.changes[i]; c.backlog != nil {
				c.backlog.onPushCommitted(c.entry, &tx.messages[c.messageIndex])
			}
		}
	}
	for _, waker := range tx.wakers {
		waker.Wake()
	}
	tx.reset()
	return position
}

// appendTx appends tx to the journal and applies it. The memtable's lock is held.
func (s *Store) appendTx(tx *Tx) Position {
	m := &s.memtable
	if m.dropsOnlyEmptyLists(tx) {
		for i := range tx.changes {
			m.markDropped(m.getOrCreateList(tx.changes[i].listID))
		}
		return 0
	}
	w := s.beginRecord()
	for i := range tx.messages {
		if published := &tx.messages[i]; published.putCount > 0 {
			published.entry = w.appendMessage(published.message)
			published.entry.refCount = uint16(min(published.putCount, math.MaxUint16))
		}
	}
	w.beginOperations()
	currentMessageIndex := -1
	for i := range tx.changes {
		c := &tx.changes[i]
		switch {
		case c.isDrop:
			l := m.getOrCreateList(c.listID)
			if !l.isEmpty() {
				c.change = newClearChange(l, keyRange{0, maxListKey})
				w.appendChange(&c.change)
				tx.isDurable = true
			}
			m.markDropped(l)
			continue
		case c.list != nil && c.list.isDropped:
			continue
		case c.kind == opPut:
			e, written := &c.entry, &tx.messages[c.messageIndex].entry
			if currentMessageIndex != c.messageIndex {
				currentMessageIndex = c.messageIndex
				w.appendChange(&change{operation: operation{kind: opMessage, entry: *written}})
			}
			e.position, e.frameLength = written.position, written.frameLength
			e.payloadSize, e.refCount = written.payloadSize, written.refCount
			if c.backlog != nil {
				e.key = c.list.maxKey + 1
			}
		}
		w.appendChange(&c.change)
	}
	return w.commit(tx.isDurable)
}

// dropsOnlyEmptyLists reports whether tx needs no journal record, so that deleting a
// transient queue causes no disk write.
func (m *memtable) dropsOnlyEmptyLists(tx *Tx) bool {
	for i := range tx.changes {
		if !tx.changes[i].isDrop {
			return false
		}
		if l := m.findList(tx.changes[i].listID); l != nil && !l.isEmpty() {
			return false
		}
	}
	return true
}

// commitChange appends and applies a durable record with one change. The memtable's
// lock is held.
func (s *Store) commitChange(c change) Position {
	w := s.beginRecord()
	w.beginOperations()
	w.appendChange(&c)
	return w.commit(true)
}

// recordWriter appends one record to the journal, and applies each of its operations
// to the memtable, whose lock is held throughout.
type recordWriter struct {
	store  *Store
	record journal.Record
}

func (s *Store) beginRecord() recordWriter { return recordWriter{s, s.journal.BeginRecord()} }

func (w *recordWriter) appendMessage(m *message.Message) entry {
	w.record.BeginMessage(m.Size())
	w.record.Buffer = m.Append(w.record.Buffer)
	return entry{position: w.record.FramePosition(), frameLength: w.record.EndMessage(), payloadSize: uint32(len(m.Payload))}
}

func (w *recordWriter) beginOperations() {
	w.record.BeginOperations()
	if !w.store.journal.IsFlushScheduled() { // at most once a second, and never while idle
		w.appendChange(&change{operation: operation{kind: opClock, clock: w.store.timekeeper.readClocks()}})
	}
}

func (w *recordWriter) appendChange(c *change) {
	w.record.Buffer = c.append(w.record.Buffer, w.record.FramePosition())
	w.store.memtable.applyOperation(&c.operation, c.list)
}

// commit returns the end of the record, or zero unless isDurable.
func (w *recordWriter) commit(isDurable bool) Position {
	end := w.record.Commit(isDurable)
	w.store.maintenance.onRecordAppended()
	if !isDurable {
		return 0
	}
	return end
}
