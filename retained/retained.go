// Package retained keeps the last message of each topic. Only the topics are in
// memory; each has a slot in a store.Index, which holds its message.
package retained

import (
	"fmt"
	"sync"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
	"github.com/wrenmq/wrenmq/topictrie"
)

// Table is the retained messages of one virtual host, all in their MQTT form.
// It is safe for concurrent use.
type Table struct {
	store     *store.Store
	scheduler *clock.Scheduler
	id        store.ID
	index     *store.Index

	// mu is held from a change in memory through its Commit, so that the
	// journal has the changes of a topic in the same order. It comes before
	// every other lock on the path of a publish.
	mu       sync.Mutex
	topics   *topictrie.Map[topicEntry]
	expiries map[uint64]*expiryTimer // by slot
	lastSlot uint64
	version  uint64 // counts the values set since start-up
}

// topicEntry holds the index slot of a topic's message and the table version that set
// it.
type topicEntry struct{ slot, version uint48 }

// uint48 lasts nine years at a million increments a second, and saves a sixth of the
// memory per topic.
type uint48 [3]uint16

func toUint48(n uint64) uint48 { return uint48{uint16(n), uint16(n >> 16), uint16(n >> 32)} }

func (n uint48) toUint64() uint64 { return uint64(n[0]) | uint64(n[1])<<16 | uint64(n[2])<<32 }

// newTopicMap returns a map in which # matches every topic. Stream.excludeDollarTopics
// hides those that begin with $ from subscribers.
func newTopicMap() *topictrie.Map[topicEntry] {
	syntax := topictrie.MQTT
	syntax.Reserved = 0
	return topictrie.NewMap[topicEntry](syntax)
}

// NewTable returns an empty table for the virtual host with the given id. At
// start-up, Load then fills it.
func NewTable(s *store.Store, scheduler *clock.Scheduler, id store.ID) *Table {
	t := &Table{
		store: s, scheduler: scheduler, id: id,
		topics: newTopicMap(), expiries: map[uint64]*expiryTimer{},
	}
	t.index, _ = s.OpenIndex(id)
	return t
}

// Load restores the stored topics into tables, which must be new and cover every
// virtual host. It deletes the records of any other host, which a crash during the
// deletion of that host leaves behind; Store.DropUnopened then drops their messages.
func Load(s *store.Store, tables []*Table) error {
	tablesByID := map[store.ID]*Table{}
	for _, t := range tables {
		tablesByID[t.id] = t
	}
	return s.Load(store.KindRetained, func(key store.Key, value []byte) error {
		if t := tablesByID[key.Owner]; t != nil {
			return t.loadRecord(key.Item, value)
		}
		s.Delete(key)
		return nil
	})
}

// loadRecord ignores trailing bytes, so a later version can append fields.
func (t *Table) loadRecord(slot uint64, value []byte) error {
	record := varint.NewReader(value)
	topic, expires := record.Bytes(), clock.Time(record.Uint())
	if !record.Valid() {
		return fmt.Errorf("cannot decode retained record %d of virtual host %d: %d bytes are truncated or invalid", slot, t.id, len(value))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.topics.Set(topic, topicEntry{slot: toUint48(slot)})
	t.setExpiry(slot, topic, expires)
	t.lastSlot = max(t.lastSlot, slot)
	return nil
}

// Len returns the number of topics that have a message.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.topics.Len()
}

// Lock must be held from before a retained publish looks for its subscribers
// until its Commit. A new subscriber then gets the message either live or from
// its Stream, never both or neither.
func (t *Table) Lock() { t.mu.Lock() }

// Unlock undoes Lock.
func (t *Table) Unlock() { t.mu.Unlock() }

// Set makes m, the current message of tx, the value of its topic [MQTT-3.3.1-5].
// An empty payload removes the value [MQTT-3.3.1-6] [MQTT-3.3.1-7]. The table
// must be locked.
func (t *Table) Set(tx *store.Tx, m *message.Message) {
	if len(m.Payload) == 0 {
		t.removeTopic(tx, m.Topic)
		return
	}
	p, exists := t.topics.Entry(m.Topic)
	if !exists {
		t.lastSlot++
		p.slot = toUint48(t.lastSlot)
	}
	t.version++
	p.version = toUint48(t.version)
	slot := p.slot.toUint64()
	if changed := t.setExpiry(slot, m.Topic, m.Expires); changed || !exists {
		tx.Set(t.recordKey(slot), varint.Append(varint.AppendBytes(nil, m.Topic), uint64(m.Expires)))
	}
	t.index.Put(tx, slot, 0)
}

func (t *Table) recordKey(slot uint64) store.Key {
	return store.Key{Kind: store.KindRetained, Owner: t.id, Item: slot}
}

func (t *Table) removeTopic(tx *store.Tx, topic []byte) bool {
	p, existed := t.topics.Delete(topic)
	if slot := p.slot.toUint64(); existed {
		t.setExpiry(slot, nil, 0)
		tx.Delete(t.recordKey(slot))
		t.index.Delete(tx, slot)
	}
	return existed
}

// Delete removes the message of topic without notifying subscribers.
func (t *Table) Delete(topic []byte) (at store.Position, existed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var tx store.Tx
	existed = t.removeTopic(&tx, topic)
	return t.store.Commit(&tx), existed
}

// Drop permanently deletes the table and its messages in one journal record.
func (t *Table) Drop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var tx store.Tx
	for slot := range t.expiries {
		t.setExpiry(slot, nil, 0)
	}
	t.topics.Walk("#", nil, t.topics.Len(), func(_ []byte, p topicEntry) { tx.Delete(t.recordKey(p.slot.toUint64())) })
	t.index.DropIn(&tx)
	t.store.Commit(&tx)
	t.topics = newTopicMap()
}

// expiryTimer removes a message whose publisher gave it a time to live.
type expiryTimer struct {
	timer     clock.Timer
	table     *Table
	topic     []byte
	slot      uint64
	expiresAt clock.Time
}

// setExpiry schedules the removal of slot for the given time, or cancels it if that is
// zero. It reports whether the stored record must be rewritten.
func (t *Table) setExpiry(slot uint64, topic []byte, at clock.Time) (changed bool) {
	e := t.expiries[slot]
	switch {
	case e == nil && at == 0:
		return false
	case at == 0:
		t.scheduler.Stop(&e.timer)
		delete(t.expiries, slot)
		return true
	case e == nil:
		e = &expiryTimer{table: t, topic: append([]byte(nil), topic...), slot: slot}
		t.expiries[slot] = e
	}
	e.expiresAt = at
	t.scheduler.Set(&e.timer, at+1, e)
	return true
}

func (e *expiryTimer) Timeout(now clock.Time) {
	t := e.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expiries[e.slot] == e && now > e.expiresAt {
		var tx store.Tx
		t.removeTopic(&tx, e.topic)
		t.store.Commit(&tx)
	}
}
