package topictrie

// dot is ambiguous in a routing key: it is either a separator or part of a level.
const dot = '.'

// MatchKey is [Trie.Match] for a dot-separated key, such as an AMQP routing key that is matched
// against MQTT filters. A dot in key either separates levels or matches a literal dot within a
// filter level. The syntax's Separator always separates levels, and Single matches one word without
// dots. Multi is recognized only as the last level of a filter.
//
// Each node is visited at most once, with one lookup per word of key.
func (t *Trie[V]) MatchKey(key []byte, dst []V) []V {
	if t.syntax.isReserved(key) {
		return t.root.matchKeyLiterals(&t.syntax, 0, key, 0, dst)
	}
	return t.root.matchKey(&t.syntax, 0, key, 0, dst)
}

func (b *branch[V]) matchKey(s *Syntax, filterPos int, key []byte, keyPos int, dst []V) []V {
	dst = b.multiChild.matchKey(s, filterPos, key, keyPos, dst)
	if keyPos > len(key) {
		return append(dst, b.values...)
	}
	dst = b.singleChild.matchKey(s, filterPos, key, keyPos, dst)
	return b.matchKeyLiterals(s, filterPos, key, keyPos, dst)
}

// matchKeyLiterals looks up a literal child for the next word of key, then for the next two words,
// and so on.
func (b *branch[V]) matchKeyLiterals(s *Syntax, filterPos int, key []byte, keyPos int, dst []V) []V {
	for end := s.findWordEnd(key, keyPos); ; end = s.findWordEnd(key, end+1) {
		dst = b.findLiteralChild(s, filterPos, key[keyPos:end]).matchKey(s, filterPos+end+1-keyPos, key, end+1, dst)
		if end == len(key) || key[end] == s.Separator {
			return dst
		}
	}
}

// matchKey accepts a nil node, which matches nothing.
func (n *node[V]) matchKey(s *Syntax, filterPos int, key []byte, keyPos int, dst []V) []V {
	if n == nil {
		return dst
	}
	filterPos, keyPos, ok := s.matchKeyUntilMulti(n.path, filterPos, key, keyPos, nil)
	switch {
	case !ok:
		return dst
	case filterPos == len(n.path)-1:
		return n.appendValues(dst)
	case filterPos < len(n.path):
		return dst
	case n.branch != nil:
		return n.branch.matchKey(s, filterPos, key, keyPos, dst)
	case keyPos > len(key):
		return append(dst, n.value)
	}
	return dst
}

// AppendKeyTopic appends to dst the topic that key represents for filter: key with each dot
// replaced by the separator, except the dots that occur literally in filter. If filter does not
// match key by the rules of [Trie.MatchKey], it returns dst and false.
func (s *Syntax) AppendKeyTopic(dst []byte, filter string, key []byte) ([]byte, bool) {
	if s.excludesReserved(filter, key) {
		return dst, false
	}
	out := append(dst, key...)
	topic := out[len(dst):]
	for i, c := range topic {
		if c == dot {
			topic[i] = s.Separator
		}
	}
	filterPos, keyPos, ok := s.matchKeyUntilMulti(filter, 0, key, 0, topic)
	if ok && (filterPos == len(filter)-1 || filterPos > len(filter) && keyPos > len(key)) {
		return out, true
	}
	return dst, false
}

// matchKeyUntilMulti is matchUntilMulti for a dot-separated key. Unless topic is nil, it copies the
// literal levels of filter into topic, at the offsets that they have in key.
func (s *Syntax) matchKeyUntilMulti(filter string, filterPos int, key []byte, keyPos int, topic []byte) (int, int, bool) {
	for filterPos <= len(filter) && s.oneByteLevelAt(filter, filterPos) != int(s.Multi) {
		if keyPos > len(key) {
			return filterPos, keyPos, false
		}
		if s.oneByteLevelAt(filter, filterPos) == int(s.Single) {
			filterPos, keyPos = filterPos+2, s.findWordEnd(key, keyPos)+1
			continue
		}
		level := s.levelAt(filter, filterPos)
		end := keyPos + len(level)
		if end > len(key) || string(key[keyPos:end]) != level || s.findWordEnd(key, end) != end {
			return filterPos, keyPos, false
		}
		if topic != nil {
			copy(topic[keyPos:], level)
		}
		filterPos, keyPos = filterPos+len(level)+1, end+1
	}
	return filterPos, keyPos, true
}

// findWordEnd returns the offset of the first dot or separator at or after keyPos, or len(key) if
// there is none.
func (s *Syntax) findWordEnd(key []byte, keyPos int) int {
	for keyPos < len(key) && key[keyPos] != dot && key[keyPos] != s.Separator {
		keyPos++
	}
	return keyPos
}
