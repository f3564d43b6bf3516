package topictrie

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// maxPageEntries is the maximum number of topics in a page. It balances the linear scan of one
// page, which every operation performs, against the length of Map.pages.
const maxPageEntries = 128

// A page holds a sorted, nonempty range of topics. Each topic is an entry in data: the length of
// the prefix that it shares with the previous topic, the length of the remaining suffix (both as
// uvarints), and the suffix.
type page[V any] struct {
	data   []byte
	values []V
}

// compareTopics orders topics level by level, so that all descendants of a topic are adjacent. It
// also returns the length of the common prefix of a and b.
func (s *Syntax) compareTopics(a, b []byte) (order, prefixLen int) {
	n := min(len(a), len(b))
	for prefixLen < n && a[prefixLen] == b[prefixLen] {
		prefixLen++
	}
	switch {
	case prefixLen == n:
		return cmp.Compare(len(a), len(b)), prefixLen
	case a[prefixLen] == s.Separator:
		return -1, prefixLen
	case b[prefixLen] == s.Separator:
		return 1, prefixLen
	}
	return cmp.Compare(a[prefixLen], b[prefixLen]), prefixLen
}

// decodeEntry decodes the entry at offset, and returns the offset of the next entry.
func (p *page[V]) decodeEntry(offset int) (prefixLen int, suffix []byte, next int) {
	sharedLen, suffixLen := uint64(p.data[offset]), uint64(p.data[offset+1])
	start := offset + 2
	if sharedLen|suffixLen >= 0x80 {
		var n, m int
		sharedLen, n = binary.Uvarint(p.data[offset:])
		suffixLen, m = binary.Uvarint(p.data[offset+n:])
		start = offset + n + m
	}
	next = start + int(suffixLen)
	return int(sharedLen), p.data[start:next], next
}

// appendEntry encodes an entry whose suffix is head followed by tail.
func appendEntry(dst []byte, prefixLen int, head, tail []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(prefixLen))
	dst = binary.AppendUvarint(dst, uint64(len(head)+len(tail)))
	return append(append(dst, head...), tail...)
}

func (p *page[V]) firstTopic() []byte {
	_, topic, _ := p.decodeEntry(0)
	return topic
}

// A slot is the position of a topic in a page, or its insertion point if found is false.
type slot struct {
	index, offset                      int
	prefixWithPrevious, prefixWithNext int // bytes shared with the adjacent entries
	found                              bool
}

func (p *page[V]) findSlot(s *Syntax, topic []byte) (position slot) {
	for ; position.offset < len(p.data); position.index++ {
		prefixLen, suffix, next := p.decodeEntry(position.offset)
		// An entry that shares a longer prefix with its predecessor than topic does sorts before
		// topic, as the predecessor did. An entry that shares a shorter prefix sorts after topic.
		if prefixLen < position.prefixWithPrevious {
			position.prefixWithNext = prefixLen
			break
		}
		if prefixLen == position.prefixWithPrevious {
			order, commonLen := s.compareTopics(suffix, topic[prefixLen:])
			if order >= 0 {
				position.prefixWithNext, position.found = prefixLen+commonLen, order == 0
				break
			}
			position.prefixWithPrevious += commonLen
		}
		position.offset = next
	}
	return position
}

func (p *page[V]) insert(position slot, topic []byte, v V) {
	entries := appendEntry(make([]byte, 0, 256), position.prefixWithPrevious, topic[position.prefixWithPrevious:], nil)
	end := position.offset
	if end < len(p.data) {
		prefixLen, suffix, next := p.decodeEntry(end)
		entries = appendEntry(entries, position.prefixWithNext, suffix[position.prefixWithNext-prefixLen:], nil)
		end = next
	}
	p.data = splice(p.data, position.offset, end, entries...)
	p.values = splice(p.values, position.index, position.index, v)
}

func (p *page[V]) delete(position slot) {
	deletedPrefixLen, deletedSuffix, end := p.decodeEntry(position.offset)
	entries := make([]byte, 0, 256)
	if end < len(p.data) {
		prefixLen, suffix, next := p.decodeEntry(end)
		newPrefixLen := min(prefixLen, deletedPrefixLen)
		entries = appendEntry(entries, newPrefixLen, deletedSuffix[:prefixLen-newPrefixLen], suffix)
		end = next
	}
	p.data = shrinkSlice(splice(p.data, position.offset, end, entries...))
	p.values = shrinkSlice(splice(p.values, position.index, position.index+1))
}

// splice is slices.Replace, but grows only to the allocator's next size class.
// Doubling would leave a quarter of the map's memory unused.
func splice[E any](s []E, i, j int, replacement ...E) []E {
	if n := len(s) - (j - i) + len(replacement); n > cap(s) {
		s = append(slices.Grow([]E(nil), n), s...)
	}
	return slices.Replace(s, i, j, replacement...)
}

// split moves the upper half of the topics to a new page.
func (p *page[V]) split() *page[V] {
	half := len(p.values) / 2
	var topic []byte
	var offset, next int
	for range half + 1 {
		offset = next
		topic, next = p.decodeTopic(topic, offset)
	}
	upper := &page[V]{
		data:   slices.Concat(appendEntry(nil, 0, topic, nil), p.data[next:]),
		values: slices.Clone(p.values[half:]),
	}
	p.data, p.values = slices.Clone(p.data[:offset]), slices.Clone(p.values[:half])
	return upper
}

// appendPage appends the entries of upper, which must be the next page in sort order.
func (p *page[V]) appendPage(s *Syntax, upper *page[V]) {
	_, topic, next := upper.decodeEntry(0)
	p.insert(p.findSlot(s, topic), topic, upper.values[0])
	p.data = slices.Concat(p.data, upper.data[next:])
	p.values = slices.Concat(p.values, upper.values[1:])
}

// decodeTopic decodes the entry at offset into topic, which must hold the previous entry's topic.
// It also returns the offset of the next entry.
func (p *page[V]) decodeTopic(topic []byte, offset int) ([]byte, int) {
	prefixLen, suffix, next := p.decodeEntry(offset)
	return append(topic[:prefixLen], suffix...), next
}
