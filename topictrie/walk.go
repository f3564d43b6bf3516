package topictrie

// Walk calls visit for the topics that match filter, in sort order. It starts at the first topic
// greater than after, or at the beginning if after is nil. It examines at most limit topics,
// matching or not, which bounds its running time. It returns the value of after for the next call,
// or nil at the end. Even if the map is modified between calls, no topic is visited twice, and no
// topic that stayed in the map is missed.
//
// visit must not modify the map, and must not retain or modify topic. Resuming costs a binary
// search, and ranges of topics that cannot match filter are skipped.
func (m *Map[V]) Walk(filter string, after []byte, limit int, visit func(topic []byte, v V)) (resume []byte) {
	if m.len == 0 {
		return nil
	}
	s := &m.syntax
	c := cursor[V]{topicMap: m, entryIndex: -1, topic: make([]byte, 0, 64)}
	target := append(make([]byte, 0, 64), after...)
	if after != nil {
		target = append(target, s.Separator) // the smallest topic greater than after
	}
	for ok := c.seek(target); ok; ok = c.seek(target) {
		if s.Matches(filter, c.topic) {
			visit(c.topic, m.pages[c.pageIndex].values[c.entryIndex])
			target = target[:0]
		} else if target, ok = s.appendSkipBound(target[:0], filter, c.topic); !ok {
			break
		}
		limit--
		if limit <= 0 {
			return c.topic
		}
	}
	return nil
}

// appendSkipBound appends to dst a lower bound for the next topic that can match filter, given a
// topic that does not match. It returns false if no later topic can match.
func (s *Syntax) appendSkipBound(dst []byte, filter string, topic []byte) ([]byte, bool) {
	if s.excludesReserved(filter, topic) {
		return append(dst, s.Reserved+1), true
	}
	singleEnd := -1 // end offset of the last level that a Single matched
	for filterPos, topicPos := 0, 0; filterPos <= len(filter); {
		c := s.oneByteLevelAt(filter, filterPos)
		if topicPos > len(topic) || c == int(s.Multi) {
			return dst, true
		}
		level, next := s.levelAt(filter, filterPos), s.nextPosition(topic, topicPos)
		if c == int(s.Single) {
			singleEnd = next - 1
		} else if topicLevel := topic[topicPos : next-1]; string(topicLevel) < level {
			return append(append(dst, topic[:topicPos]...), level...), true
		} else if string(topicLevel) > level {
			break
		}
		filterPos, topicPos = filterPos+len(level)+1, next
	}
	if singleEnd < 0 {
		return dst, false
	}
	// A zero byte sorts directly after the separator, so this bound skips all descendants of that
	// level.
	return append(append(dst, topic[:singleEnd]...), 0), true
}

// A cursor moves forward through the topics of a map.
type cursor[V any] struct {
	topicMap              *Map[V]
	pageIndex, entryIndex int
	nextOffset            int // offset of the entry after topic
	topic                 []byte
}

// moveToPage positions the cursor before the first topic of a page.
func (c *cursor[V]) moveToPage(pageIndex int) {
	c.pageIndex = pageIndex
	c.entryIndex = -1
	c.nextOffset = 0
}

// seek advances to the first later topic that is not less than target, and reports whether there is
// one.
func (c *cursor[V]) seek(target []byte) bool {
	s, pages := &c.topicMap.syntax, c.topicMap.pages
	if c.pageIndex+1 < len(pages) {
		if order, _ := s.compareTopics(pages[c.pageIndex+1].firstTopic(), target); order <= 0 {
			c.moveToPage(c.topicMap.findPageIndex(target))
		}
	}
	for {
		if c.nextOffset == len(pages[c.pageIndex].data) {
			if c.pageIndex+1 == len(pages) {
				return false
			}
			c.moveToPage(c.pageIndex + 1)
		}
		c.topic, c.nextOffset = pages[c.pageIndex].decodeTopic(c.topic, c.nextOffset)
		c.entryIndex++
		if order, _ := s.compareTopics(c.topic, target); order >= 0 {
			return true
		}
	}
}
