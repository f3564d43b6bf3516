package topictrie

import (
	"slices"
	"sort"
)

// Map maps topics to values, and finds the topics that match a filter. It stores the topics in
// sorted, prefix-compressed pages, with no pointer per topic. Create one with [NewMap].
type Map[V any] struct {
	syntax Syntax
	pages  []*page[V]
	len    int
}

// NewMap returns an empty map.
func NewMap[V any](syntax Syntax) *Map[V] {
	return &Map[V]{syntax: syntax}
}

// Len returns the number of topics.
func (m *Map[V]) Len() int { return m.len }

// findPageIndex returns the index of the page in which topic belongs.
func (m *Map[V]) findPageIndex(topic []byte) int {
	return sort.Search(len(m.pages)-1, func(i int) bool {
		order, _ := m.syntax.compareTopics(m.pages[i+1].firstTopic(), topic)
		return order > 0
	})
}

func (m *Map[V]) findSlot(topic []byte) (int, slot) {
	if len(m.pages) == 0 {
		return 0, slot{}
	}
	pageIndex := m.findPageIndex(topic)
	return pageIndex, m.pages[pageIndex].findSlot(&m.syntax, topic)
}

// Get returns the value of topic, and whether it has one.
func (m *Map[V]) Get(topic []byte) (v V, ok bool) {
	i, position := m.findSlot(topic)
	if !position.found {
		return v, false
	}
	return m.pages[i].values[position.index], true
}

// Set stores v under a copy of topic. It returns the previous value, if any.
func (m *Map[V]) Set(topic []byte, v V) (old V, replaced bool) {
	value, replaced := m.Entry(topic)
	old, *value = *value, v
	return old, replaced
}

// Entry returns a pointer to the value of topic, which is valid until the map is modified. A
// missing topic is inserted with the zero value.
func (m *Map[V]) Entry(topic []byte) (value *V, existed bool) {
	i, position := m.findSlot(topic)
	if len(m.pages) == 0 {
		m.pages = append(m.pages, new(page[V]))
	}
	p := m.pages[i]
	if !position.found {
		p.insert(position, topic, *new(V))
		m.len++
	}
	if len(p.values) > maxPageEntries {
		upper := p.split()
		m.pages = slices.Insert(m.pages, i+1, upper)
		if position.index >= len(p.values) {
			return &upper.values[position.index-len(p.values)], false
		}
	}
	return &p.values[position.index], position.found
}

// Delete removes topic, and returns the value that it had, if any.
func (m *Map[V]) Delete(topic []byte) (old V, deleted bool) {
	i, position := m.findSlot(topic)
	if !position.found {
		return old, false
	}
	p := m.pages[i]
	old = p.values[position.index]
	p.delete(position)
	m.len--
	if len(p.values) == 0 {
		m.removePage(i)
	} else {
		m.mergeWithNextPage(i)
		m.mergeWithNextPage(i - 1)
	}
	return old, true
}

// mergeWithNextPage merges pages i and i+1 if both exist and have at most maxPageEntries/2 entries
// in total.
func (m *Map[V]) mergeWithNextPage(i int) {
	if i >= 0 && i+1 < len(m.pages) && len(m.pages[i].values)+len(m.pages[i+1].values) <= maxPageEntries/2 {
		m.pages[i].appendPage(&m.syntax, m.pages[i+1])
		m.removePage(i + 1)
	}
}

func (m *Map[V]) removePage(i int) {
	m.pages = shrinkSlice(slices.Delete(m.pages, i, i+1))
}
