package topictrie

import (
	"maps"
	"slices"

	"github.com/wrenmq/wrenmq/internal/hashtable"
)

// linearScanLimit is the maximum number of children or values that are searched linearly. Above it,
// a hash table justifies its memory.
const linearScanLimit = 8

// A node is a path-compressed sequence of levels within which no filter ends or branches.
type node[V comparable] struct {
	// path is the filter from its first level through the node's last level. A leaf can therefore
	// share the caller's string, and merging two nodes copies nothing.
	path string
	// branch is nil in a leaf: a node with one value and no children.
	branch *branch[V]
	value  V // used only in a leaf
}

// A branch holds a node's children, by their first level, and its values.
type branch[V comparable] struct {
	singleChild, multiChild *node[V]
	literalList             []*node[V]                // literal children, while literalTable is nil
	literalTable            *hashtable.Table[node[V]] // literal children, once there are more than linearScanLimit
	values                  []V
	valueIndexes            *shrinkingMap[V, int] // index in values of each value, once there are more than linearScanLimit
}

// A shrinkingMap is a map that is reallocated when it falls below a quarter of its peak length,
// since a Go map never releases its buckets.
type shrinkingMap[K comparable, E any] struct {
	entries map[K]E
	peakLen int
}

func (m *shrinkingMap[K, E]) delete(key K) {
	m.peakLen = max(m.peakLen, len(m.entries))
	delete(m.entries, key)
	if n := len(m.entries); n < m.peakLen/4 {
		smaller := make(map[K]E, n)
		maps.Copy(smaller, m.entries)
		m.entries, m.peakLen = smaller, n
	}
}

// shrinkSlice reallocates s if it uses less than a third of its capacity.
func shrinkSlice[E any](s []E) []E {
	if len(s) < cap(s)/3 {
		return append([]E(nil), s...)
	}
	return s
}

// ensureBranch returns the node's branch, and first allocates one if the node is a leaf.
func (n *node[V]) ensureBranch() *branch[V] {
	if n.branch == nil {
		*n = node[V]{path: n.path, branch: &branch[V]{values: []V{n.value}}}
	}
	return n.branch
}

// compact returns the smallest node equivalent to n, which must not be a leaf: n itself, its only
// child, or a new leaf.
func (n *node[V]) compact() *node[V] {
	b := n.branch
	if b.literalTable != nil {
		return n
	}
	childCount := len(b.literalList)
	var onlyChild *node[V]
	if childCount > 0 {
		onlyChild = b.literalList[0]
	}
	for _, wildcardChild := range [...]*node[V]{b.singleChild, b.multiChild} {
		if wildcardChild != nil {
			childCount++
			onlyChild = wildcardChild
		}
	}
	switch {
	case childCount+len(b.values) > 1:
		return n
	case onlyChild != nil:
		return onlyChild
	}
	return &node[V]{path: n.path, value: b.values[0]}
}

// findLiteralChild returns the child whose level at filterPos equals level, or nil.
func (b *branch[V]) findLiteralChild(s *Syntax, filterPos int, level []byte) *node[V] {
	end := filterPos + len(level)
	hasLevel := func(n *node[V]) bool { return s.isLevelEnd(n.path, end) && n.path[filterPos:end] == string(level) }
	if b.literalTable != nil {
		return b.literalTable.Find(hashtable.HashOfBytes(level), hasLevel)
	}
	for _, n := range b.literalList {
		if hasLevel(n) {
			return n
		}
	}
	return nil
}

// findWildcardField returns a pointer to singleChild or multiChild if the level of filter at
// filterPos is that wildcard, and otherwise nil.
func (b *branch[V]) findWildcardField(s *Syntax, filter string, filterPos int) **node[V] {
	switch s.oneByteLevelAt(filter, filterPos) {
	case int(s.Single):
		return &b.singleChild
	case int(s.Multi):
		return &b.multiChild
	}
	return nil
}

// findChild returns the child that has the same level at filterPos as filter, or nil.
func (b *branch[V]) findChild(s *Syntax, filter string, filterPos int) *node[V] {
	if field := b.findWildcardField(s, filter, filterPos); field != nil {
		return *field
	}
	return b.findLiteralChild(s, filterPos, []byte(s.levelAt(filter, filterPos)))
}

// replaceChild replaces old with child; both are keyed by their level at filterPos. If old is nil
// it only adds child, and if child is nil it only removes old.
func (b *branch[V]) replaceChild(s *Syntax, filterPos int, old, child *node[V]) {
	keyNode := child
	if keyNode == nil {
		keyNode = old
	}
	switch field := b.findWildcardField(s, keyNode.path, filterPos); {
	case field != nil:
		*field = child
	case b.literalTable != nil:
		hash := hashtable.HashOf(s.levelAt(keyNode.path, filterPos))
		if old != nil {
			b.literalTable.Remove(hash, old)
		}
		if child != nil {
			b.literalTable.Add(hash, child)
		} else if b.literalTable.Len() <= linearScanLimit/2 {
			b.literalList, b.literalTable = b.literalTable.All(), nil
		}
	case child == nil:
		i := slices.Index(b.literalList, old)
		b.literalList = slices.Delete(b.literalList, i, i+1)
	case old != nil:
		b.literalList[slices.Index(b.literalList, old)] = child
	case len(b.literalList) < linearScanLimit:
		b.literalList = append(b.literalList, child)
	default:
		b.literalTable = new(hashtable.Table[node[V]])
		for _, n := range append(b.literalList, child) {
			b.literalTable.Add(hashtable.HashOf(s.levelAt(n.path, filterPos)), n)
		}
		b.literalList = nil
	}
}

// findValueIndex returns the index of v in b.values.
func (b *branch[V]) findValueIndex(v V) (i int, ok bool) {
	if b.valueIndexes != nil {
		i, ok = b.valueIndexes.entries[v]
		return i, ok
	}
	i = slices.Index(b.values, v)
	return i, i >= 0
}

func (b *branch[V]) addValue(v V) bool {
	if _, ok := b.findValueIndex(v); ok {
		return false
	}
	b.values = append(b.values, v)
	if b.valueIndexes == nil && len(b.values) > linearScanLimit {
		b.valueIndexes = &shrinkingMap[V, int]{entries: map[V]int{}}
	}
	if b.valueIndexes != nil {
		for i := len(b.valueIndexes.entries); i < len(b.values); i++ {
			b.valueIndexes.entries[b.values[i]] = i
		}
	}
	return true
}

func (b *branch[V]) removeValue(v V) bool {
	i, ok := b.findValueIndex(v)
	if !ok {
		return false
	}
	last := len(b.values) - 1
	b.values[i] = b.values[last]
	if last <= linearScanLimit/2 {
		b.valueIndexes = nil
	} else if b.valueIndexes != nil {
		b.valueIndexes.entries[b.values[i]] = i
		b.valueIndexes.delete(v)
	}
	b.values = shrinkSlice(slices.Delete(b.values, last, last+1))
	return true
}

func (n *node[V]) appendValues(dst []V) []V {
	if n.branch == nil {
		return append(dst, n.value)
	}
	return append(dst, n.branch.values...)
}
