// Package topictrie matches topics against wildcard filters. A [Trie] finds the filters that match
// a topic, and a [Map] finds the topics that match a filter. A [Syntax] defines the separator and
// the wildcards. The package does not validate topics or filters.
//
// Neither type is synchronized. Queries modify no shared state, so they may run concurrently under
// a read lock.
package topictrie

import (
	"bytes"
	"strings"
)

// Syntax defines the special bytes of topics and filters. A wildcard is recognized only if it is an
// entire level of a filter.
type Syntax struct {
	Separator byte // separates levels
	Single    byte // matches exactly one level
	Multi     byte // matches zero or more levels, anywhere in a filter
	// Reserved, unless zero, is a first byte that excludes a topic from all filters that start with
	// a wildcard.
	Reserved byte
	// EmptyHasNoLevels gives the empty topic or filter zero levels instead of
	// one empty level.
	EmptyHasNoLevels bool
}

var (
	// MQTT is the syntax of topic names and topic filters.
	MQTT = Syntax{Separator: '/', Single: '+', Multi: '#', Reserved: '$'}
	// AMQP is the syntax of routing keys and binding keys, as RabbitMQ interprets them.
	AMQP = Syntax{Separator: '.', Single: '*', Multi: '#', EmptyHasNoLevels: true}
)

// Throughout the package, a position (filterPos, topicPos, keyPos) is the byte offset at which a
// level starts. After the last level, the position is the length plus one.

// Matches reports whether filter matches topic, in O(len(filter) * len(topic)) time at worst.
func (s *Syntax) Matches(filter string, topic []byte) bool {
	if s.excludesReserved(filter, topic) {
		return false
	}
	filterPos, topicPos := s.firstPosition(len(filter)), s.firstPosition(len(topic))
	// Backtracking only needs to extend the most recent Multi.
	retryFilterPos, retryTopicPos := -1, 0
	for {
		var ok bool
		filterPos, topicPos, ok = s.matchUntilMulti(filter, filterPos, topic, topicPos)
		switch {
		case ok && filterPos == len(filter)-1, ok && filterPos > len(filter) && topicPos > len(topic):
			return true
		case ok && filterPos < len(filter):
			retryFilterPos, retryTopicPos = filterPos+2, topicPos
		case retryFilterPos < 0 || retryTopicPos > len(topic):
			return false
		default:
			retryTopicPos = s.nextPosition(topic, retryTopicPos)
		}
		filterPos, topicPos = retryFilterPos, retryTopicPos
	}
}

// matchUntilMulti matches filter from filterPos against topic from topicPos, up to the next Multi
// or the end of filter. It returns the positions reached, and false on a mismatch.
func (s *Syntax) matchUntilMulti(filter string, filterPos int, topic []byte, topicPos int) (int, int, bool) {
	if filterPos > len(filter) {
		return filterPos, topicPos, true
	}
	// This loop dominates the time of a match, so it is not nested, and its unsigned comparisons
	// eliminate the bounds checks.
	sep := s.Separator
	single, multi := s.Single, s.Multi
	for ; uint(filterPos) < uint(len(filter)); filterPos++ {
		c := filter[filterPos]
		if (c == single || c == multi) && (filterPos == 0 || filter[filterPos-1] == sep) && s.isLevelEnd(filter, filterPos+1) {
			if c == multi {
				return filterPos, topicPos, true
			}
			topicPos = s.nextPosition(topic, topicPos) - 1
			continue
		}
		if uint(topicPos) < uint(len(topic)) && topic[topicPos] == c {
			topicPos++
			continue
		}
		// The topic may end just before a Multi, which then matches zero levels.
		if c == sep && topicPos == len(topic) && s.oneByteLevelAt(filter, filterPos+1) == int(multi) {
			return filterPos + 1, topicPos + 1, true
		}
		return filterPos, topicPos, false
	}
	return filterPos + 1, topicPos + 1, topicPos == len(topic) || topicPos < len(topic) && topic[topicPos] == sep
}

// firstPosition returns the position of the first level in a topic or filter of the given length.
func (s *Syntax) firstPosition(length int) int {
	if length == 0 && s.EmptyHasNoLevels {
		return 1
	}
	return 0
}

// nextPosition returns the position after topicPos. Levels are short, so a loop is faster than
// bytes.IndexByte.
func (s *Syntax) nextPosition(topic []byte, topicPos int) int {
	for uint(topicPos) < uint(len(topic)) && topic[topicPos] != s.Separator {
		topicPos++
	}
	return topicPos + 1
}

// previousPosition returns the position before topicPos.
func (s *Syntax) previousPosition(topic []byte, topicPos int) int {
	return bytes.LastIndexByte(topic[:topicPos-1], s.Separator) + 1
}

// levelAt returns the level of filter at filterPos.
func (s *Syntax) levelAt(filter string, filterPos int) string {
	if n := strings.IndexByte(filter[filterPos:], s.Separator); n >= 0 {
		return filter[filterPos : filterPos+n]
	}
	return filter[filterPos:]
}

// isLevelEnd reports whether a level of filter ends at offset i.
func (s *Syntax) isLevelEnd(filter string, i int) bool {
	return i == len(filter) || i < len(filter) && filter[i] == s.Separator
}

// oneByteLevelAt returns the level at filterPos if it is one byte long, and otherwise -1.
func (s *Syntax) oneByteLevelAt(filter string, filterPos int) int {
	if s.isLevelEnd(filter, filterPos+1) {
		return int(filter[filterPos])
	}
	return -1
}

func (s *Syntax) isReserved(topic []byte) bool {
	return len(topic) > 0 && topic[0] == s.Reserved && s.Reserved != 0
}

// excludesReserved reports whether topic starts with Reserved and filter starts with a wildcard.
func (s *Syntax) excludesReserved(filter string, topic []byte) bool {
	if !s.isReserved(topic) {
		return false
	}
	c := s.oneByteLevelAt(filter, 0)
	return c == int(s.Single) || c == int(s.Multi)
}
