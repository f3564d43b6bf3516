package store

import "math"

// packedList is the compact form of an unloaded list that has one page and no edits.
// It takes a quarter of the memory of a list, and each offline session may have one.
type packedList struct {
	pageChecksum, maxKey, payloadBytes uint32
	count                              uint16
	isOpen                             bool
}

func (p packedList) getCounts() messageCounts {
	return messageCounts{int64(p.count), int64(p.payloadBytes)}
}

// packList replaces l by a packedList, if it qualifies.
func (m *memtable) packList(l *list) {
	counts := l.unloaded
	isOnePage := l.frozen == nil && l.active == nil && len(l.pages) == 1 && l.pages[0].upperBound == maxListKey
	if !isOnePage || counts.count <= 0 || counts.count > math.MaxUint16 || max(uint64(counts.bytes), l.maxKey) > math.MaxUint32 {
		return
	}
	m.packedLists[l.id] = packedList{l.pages[0].checksum, uint32(l.maxKey), uint32(counts.bytes), uint16(counts.count), l.isOpen}
	delete(m.lists, l.id)
	l.isDetached = true
}

// findList returns the list with id, a detached copy if it is packed, or nil.
func (m *memtable) findList(id ID) *list {
	if l := m.lists[id]; l != nil {
		return l
	}
	packed, ok := m.packedLists[id]
	if !ok {
		return nil
	}
	maxKey := uint64(packed.maxKey)
	return &list{
		id: id, maxKey: maxKey, maxFrozenKey: maxKey, maxPageKey: maxKey,
		pages:  []pageRef{{maxListKey, packed.pageChecksum}},
		isOpen: packed.isOpen, unloaded: packed.getCounts(), isDetached: true,
	}
}

// attachList returns the list that receives the edits of l, which may be detached.
func (m *memtable) attachList(l *list) *list {
	if l.isDetached {
		return m.getOrCreateList(l.id)
	}
	return l
}

// getUnloadedCounts returns the counts of a list that no Backlog has loaded.
func (m *memtable) getUnloadedCounts(id ID) messageCounts {
	if l := m.lists[id]; l != nil {
		return l.unloaded
	}
	return m.packedLists[id].getCounts()
}
