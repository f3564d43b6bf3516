package store

// list is the stored part of a Backlog or an Index: entries sorted by key, in three
// layers. The pages in the checkpoint are the oldest layer, frozen has the edits that
// the running checkpoint is writing, and active has the newest. A change touches only
// active, so it never waits for the disk. The memtable's lock guards a list.
type list struct {
	id             ID
	frozen, active *edits
	maxKey         uint64 // the highest key ever put
	maxFrozenKey   uint64 // frozen and pages have no higher key
	maxPageKey     uint64 // pages have no higher key
	// pages changes only in a checkpoint, which also holds checkpointer.viewLock.
	pages     []pageRef
	isOpen    bool
	isDropped bool
	// isDetached means that the list was packed, so the memtable no longer has this value.
	isDetached bool
	// unloaded is what start-up found or Unload left, until a Backlog takes over the counts.
	unloaded messageCounts
}

func (l *list) isEmpty() bool {
	return len(l.pages) == 0 && l.frozen == nil && (l.active == nil || len(l.active.chunks) == 0)
}

// getOrCreateList returns the list with id, which it unpacks if necessary.
func (m *memtable) getOrCreateList(id ID) *list {
	l := m.findList(id)
	switch {
	case l == nil:
		l = &list{id: id}
	case l.isDetached:
		l.isDetached = false
		delete(m.packedLists, id)
	default:
		return l
	}
	m.lists[id] = l
	return l
}

// openList transfers the list with id and its counts to an owner.
func (m *memtable) openList(id ID) (*list, messageCounts) {
	l := m.getOrCreateList(id)
	counts := l.unloaded
	l.isOpen, l.unloaded = true, messageCounts{}
	return l, counts
}

func (m *memtable) closeList(l *list) {
	l.isOpen = false
	m.removeIfUnused(l)
}

// markDropped makes later transactions skip l, whose entries have been cleared.
func (m *memtable) markDropped(l *list) {
	l.isDropped, l.unloaded = true, messageCounts{}
	m.closeList(l)
}

func (m *memtable) removeIfUnused(l *list) {
	if !l.isOpen && l.isEmpty() && m.lists[l.id] == l {
		delete(m.lists, l.id)
		delete(m.dirty.lists, l)
	}
}

// ensureActiveLayer returns l.active, for a change.
func (m *memtable) ensureActiveLayer(l *list) *edits {
	if l.active == nil {
		l.active = new(edits)
		m.dirty.lists[l] = struct{}{}
	}
	return l.active
}

func (m *memtable) editList(l *list, op *operation) {
	l = m.attachList(l)
	active, key := m.ensureActiveLayer(l), op.entry.key
	mayBeInOlderLayer := key <= l.maxFrozenKey
	switch op.kind {
	case opPut:
		m.dirty.editCount += active.setEntry(op.entry)
		l.maxKey = max(l.maxKey, key)
	case opRemove:
		if mayBeInOlderLayer {
			m.dirty.editCount += active.setEntry(entry{key: key, flags: flagRemoved})
		} else {
			m.dirty.editCount -= active.deleteRange(keyRange{key, key})
		}
		m.dirty.freedBytes += int64(op.entry.payloadSize)
	case opMark:
		if e := active.findEntry(key); e != nil {
			e.mark = op.entry.mark
		} else if mayBeInOlderLayer {
			m.dirty.editCount += active.setEntry(entry{key: key, mark: op.entry.mark, flags: flagMarkOnly})
		}
	case opClear:
		m.dirty.editCount -= active.deleteRange(keyRange{key, op.lastKey})
		if mayBeInOlderLayer {
			active.cleared = append(active.cleared, keyRange{key, op.lastKey})
		}
		m.dirty.freedBytes += minFreedBytes
	}
}

// dropList permanently deletes l and its entries. It returns zero if there were none.
func (s *Store) dropList(l *list) (position Position) {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	if !l.isDropped && !l.isEmpty() {
		position = s.commitChange(newClearChange(l, keyRange{0, maxListKey}))
	}
	s.memtable.markDropped(l)
	return position
}

// HasMessages reports whether start-up found messages stored under id.
func (s *Store) HasMessages(id ID) bool {
	count, _ := s.UnloadedCounts(id)
	return count > 0
}

// DropUnopened drops every list that is not open as a Backlog or an Index, and
// returns the number of their messages. Call it once all owners are loaded: it
// removes the lists of owners that were deleted just before a crash.
func (s *Store) DropUnopened() (messageCount int64) {
	var orphans []*list
	m := &s.memtable
	m.Lock()
	for id, packed := range m.packedLists {
		if !packed.isOpen {
			m.getOrCreateList(id)
		}
	}
	for id, l := range m.lists {
		if !l.isOpen && !l.isDropped {
			_, counts := m.openList(id)
			orphans = append(orphans, l)
			messageCount += counts.count
		}
	}
	m.Unlock()
	for _, l := range orphans {
		s.dropList(l)
	}
	return messageCount
}
