package topictrie

import "strings"

// Trie is a set of (filter, value) pairs, indexed to find those that match a
// topic. Create one with [New].
type Trie[V comparable] struct {
	syntax Syntax
	root   branch[V]
	len    int
}

// New returns an empty trie.
func New[V comparable](syntax Syntax) *Trie[V] {
	return &Trie[V]{syntax: syntax}
}

// Len returns the number of (filter, value) pairs.
func (t *Trie[V]) Len() int { return t.len }

// Insert adds a pair and reports whether it is new. The trie shares filter
// with the caller instead of copying it.
func (t *Trie[V]) Insert(filter string, v V) bool {
	added := t.insert(filter, v)
	if added {
		t.len++
	}
	return added
}

func (t *Trie[V]) insert(filter string, v V) bool {
	s, b := &t.syntax, &t.root
	for filterPos := s.firstPosition(len(filter)); filterPos <= len(filter); {
		n := b.findChild(s, filter, filterPos)
		if n == nil {
			b.replaceChild(s, filterPos, nil, &node[V]{path: filter, value: v})
			return true
		}
		if n.branch == nil && n.value == v && n.path == filter {
			return false
		}
		end := s.findCommonLevelsEnd(n.path, filter, filterPos)
		if end < len(n.path) {
			// Clone the prefix, so that it does not keep a long filter reachable after that filter
			// is removed.
			fork := &node[V]{path: strings.Clone(filter[:end]), branch: new(branch[V])}
			fork.branch.replaceChild(s, end+1, nil, n)
			b.replaceChild(s, filterPos, n, fork)
			n = fork
		}
		b, filterPos = n.ensureBranch(), end+1
	}
	return b.addValue(v)
}

// findCommonLevelsEnd returns the offset at which the common leading levels of a and b end. a and b
// must be equal up to and including the level at filterPos.
func (s *Syntax) findCommonLevelsEnd(a, b string, filterPos int) (end int) {
	for i := filterPos; ; i++ {
		if s.isLevelEnd(a, i) && s.isLevelEnd(b, i) {
			end = i
		}
		if i == len(a) || i == len(b) || a[i] != b[i] {
			return end
		}
	}
}

// Remove deletes a pair and reports whether it was there.
func (t *Trie[V]) Remove(filter string, v V) bool {
	removed := t.remove(&t.root, filter, t.syntax.firstPosition(len(filter)), v)
	if removed {
		t.len--
	}
	return removed
}

func (t *Trie[V]) remove(b *branch[V], filter string, filterPos int, v V) bool {
	if filterPos > len(filter) {
		return b.removeValue(v)
	}
	s := &t.syntax
	n := b.findChild(s, filter, filterPos)
	if n == nil || s.findCommonLevelsEnd(n.path, filter, filterPos) < len(n.path) {
		return false
	}
	var replacement *node[V]
	switch {
	case n.branch != nil && t.remove(n.branch, filter, len(n.path)+1, v):
		replacement = n.compact()
	case n.branch != nil || len(n.path) < len(filter) || n.value != v:
		return false
	}
	if replacement != n {
		b.replaceChild(s, filterPos, n, replacement)
	}
	return true
}

// Match appends to dst the value of each pair whose filter matches topic, once per pair and in
// unspecified order. It allocates only to grow dst, and visits each node at most once per level of
// topic.
func (t *Trie[V]) Match(topic []byte, dst []V) []V {
	s := &t.syntax
	if s.isReserved(topic) {
		if n := t.root.findLiteralChild(s, 0, topic[:s.nextPosition(topic, 0)-1]); n != nil {
			return n.match(s, 0, topic, 0, &multiSpan{}, dst)
		}
		return dst
	}
	return t.root.match(s, 0, topic, s.firstPosition(len(topic)), &multiSpan{}, dst)
}

// A multiSpan is the range of topic levels that the most recent Multi has matched.
type multiSpan struct {
	from, to  int // positions in the topic
	resumePos int // position in the filter after the Multi
}

// couldBeShorter reports whether the levels of filter between this span's Multi and the next Multi
// also match after a shorter span. The shorter span leaves more topic levels for the next Multi, so
// it finds every match that this one would. Pruning this span prevents both duplicate results and
// exponential time.
func (m *multiSpan) couldBeShorter(s *Syntax, filter string, topic []byte) bool {
	for topicPos := m.to; topicPos > m.from; {
		topicPos = s.previousPosition(topic, topicPos)
		if _, _, ok := s.matchUntilMulti(filter, m.resumePos, topic, topicPos); ok {
			return true
		}
	}
	return false
}

// match continues a match at filterPos in the children's paths and at topicPos in topic.
func (b *branch[V]) match(s *Syntax, filterPos int, topic []byte, topicPos int, lastSpan *multiSpan, dst []V) []V {
	if b.multiChild != nil {
		dst = b.multiChild.match(s, filterPos, topic, topicPos, lastSpan, dst)
	}
	if topicPos > len(topic) {
		return append(dst, b.values...)
	}
	next := s.nextPosition(topic, topicPos)
	if b.singleChild != nil {
		dst = b.singleChild.match(s, filterPos+2, topic, next, lastSpan, dst)
	}
	if n := b.findLiteralChild(s, filterPos, topic[topicPos:next-1]); n != nil {
		dst = n.match(s, filterPos+next-topicPos, topic, next, lastSpan, dst)
	}
	return dst
}

func (n *node[V]) match(s *Syntax, filterPos int, topic []byte, topicPos int, lastSpan *multiSpan, dst []V) []V {
	filterPos, topicPos, ok := s.matchUntilMulti(n.path, filterPos, topic, topicPos)
	switch {
	case !ok:
		return dst
	case filterPos < len(n.path):
		return n.matchMulti(s, filterPos+2, topic, topicPos, lastSpan, dst)
	case n.branch != nil:
		return n.branch.match(s, filterPos, topic, topicPos, lastSpan, dst)
	case topicPos > len(topic):
		return append(dst, n.value)
	}
	return dst
}

// matchMulti tries each possible number of topic levels for the Multi that precedes filterPos.
func (n *node[V]) matchMulti(s *Syntax, filterPos int, topic []byte, topicPos int, lastSpan *multiSpan, dst []V) []V {
	if lastSpan.couldBeShorter(s, n.path, topic) {
		return dst
	}
	if filterPos > len(n.path) && n.hasNoChildren() {
		return n.appendValues(dst)
	}
	span := multiSpan{from: topicPos, to: topicPos, resumePos: filterPos}
	for {
		dst = n.match(s, filterPos, topic, span.to, &span, dst)
		if span.to > len(topic) {
			return dst
		}
		span.to = s.nextPosition(topic, span.to)
	}
}

func (n *node[V]) hasNoChildren() bool {
	b := n.branch
	return b == nil || b.singleChild == nil && b.multiChild == nil && b.literalTable == nil && len(b.literalList) == 0
}
