package auth

import (
	"encoding/binary"
	"math/bits"
)

// Rules are checked twice for each message, so the matcher compares eight bytes at
// a time.
const (
	wordSize          = 8
	lowBits, highBits = 0x0101010101010101, 0x8080808080808080
)

// splitMode says how a topic or routing key is divided into levels.
type splitMode uint8

const (
	splitTopic       splitMode = iota // at slashes only
	splitDottedTopic                  // at slashes and dots, in the rule too
	splitRoutingKey                   // as splitDottedTopic, but any dot may have been a slash
)

// separatorMask returns the bit in which a dot differs from a slash if both are
// separators in this mode, and otherwise zero.
func (m splitMode) separatorMask() byte { return min(byte(m), '.'^'/') }

func (m splitMode) isSeparator(c byte) bool { return c|m.separatorMask() == '/' }

// hasPrefix is strings.HasPrefix, except that a dot in prefix matches any separator.
func (m splitMode) hasPrefix(text, prefix string) bool {
	if len(text) < len(prefix) {
		return false
	}
	if m == splitTopic {
		return text[:len(prefix)] == prefix
	}
	for i := range len(prefix) {
		if text[i] != prefix[i] && (prefix[i] != '.' || text[i] != '/') {
			return false
		}
	}
	return true
}

// findLevelEnd returns the length of the first level of s.
func (m splitMode) findLevelEnd(s string) int {
	n := newMatchInput(s)
	return n.findLevelEnd(0, uint64(m.separatorMask())*lowBits)
}

// matchInput is a topic or routing key, prepared for word-sized reads.
type matchInput struct {
	text string
	// lastWord holds the last eight bytes of text, with the final byte as the most
	// significant.
	lastWord uint64
}

func newMatchInput(text string) matchInput {
	n := matchInput{text: text}
	if len(text) >= wordSize {
		n.lastWord = loadWord(text[len(text)-wordSize:])
		return n
	}
	for i := range len(text) {
		n.lastWord = n.lastWord>>8 | uint64(text[i])<<56
	}
	return n
}

func loadWord(s string) uint64 { return binary.LittleEndian.Uint64([]byte(s[:wordSize])) }

// loadWordAt returns the eight bytes at offset. Bytes past the end are NUL, which
// no rule contains.
func (n matchInput) loadWordAt(offset int) uint64 {
	if overhang := offset + wordSize - len(n.text); overhang > 0 {
		return n.lastWord >> (8 * uint(overhang))
	}
	return loadWord(n.text[offset:])
}

func (n matchInput) findLevelEnd(offset int, separatorMask uint64) int {
	for ; offset < len(n.text); offset += wordSize {
		w := (n.loadWordAt(offset) | separatorMask) ^ '/'*lowBits
		if zeros := (w - lowBits) &^ w & highBits; zeros != 0 {
			return offset + bits.TrailingZeros64(zeros)/8
		}
	}
	return len(n.text)
}

// literalWord is up to eight bytes of a rule's literal text. The zero value
// matches any word.
type literalWord struct {
	word, mask uint64
	separators uint64 // has the lowest bit of each separator byte set
}

func newLiteralWord(text string) (p literalWord) {
	for i := range len(text) {
		p.word, p.mask = p.word|uint64(text[i])<<(8*i), p.mask|0xFF<<(8*i)
		if splitDottedTopic.isSeparator(text[i]) {
			p.separators |= 1 << (8 * i)
		}
	}
	return p
}

func (p *literalWord) matches(word, separatorMask uint64) bool {
	return (word^p.word)&p.mask&^(p.separators&separatorMask) == 0
}

// matcher is a filter with its literal first and last word, which reject most
// inputs without running the filter.
type matcher struct {
	head, headMask, tail, tailMask uint64
	filter
}

func newMatcher(f filter) matcher {
	head, tail := f[0].literalWord, f[len(f)-1]
	unused := 8 * (wordSize - len(tail.text))
	return matcher{head.word, head.mask &^ head.separators, tail.word << unused, (tail.mask &^ tail.separators) << unused, f}
}

func (r *matcher) mayMatch(first, last uint64) bool {
	return (first^r.head)&r.headMask|(last^r.tail)&r.tailMask == 0
}

// matches reports whether a rule matches a topic or routing key. In a deny rule, a
// token whose extent is unknown matches any text: an invalid placeholder value, or
// + against a routing key. As with a shell's *, backtracking returns only to the
// last such token.
func (f filter) matches(n matchInput, m splitMode, values *placeholderValues, deny bool) bool {
	separatorMask := uint64(m.separatorMask()) * lowBits
	backtrackToken, backtrackOffset := -1, 0
	for i, offset := 0, 0; ; i++ {
		if i < len(f) {
			switch t := &f[i]; {
			case t.kind == tokenLiteral:
				if t.matches(n.loadWordAt(offset), separatorMask) {
					offset += len(t.text)
					continue
				}
			case t.kind == tokenSingleLevel && (!deny || m != splitRoutingKey):
				offset = n.findLevelEnd(offset, separatorMask)
				continue
			case t.kind == tokenAnyText:
				return true
			case t.kind == tokenMultiLevel:
				if offset == len(n.text) || m.isSeparator(n.text[offset]) {
					return true
				}
			default:
				if value := values.resolveToken(t); value == "" {
					if !deny {
						return false
					}
					backtrackToken, backtrackOffset = i, offset
					continue
				} else if m.hasPrefix(n.text[offset:], value) && (deny || m == splitTopic || values.maySplit(f[i:], value, n.text[offset:])) {
					offset += len(value)
					continue
				}
			}
		} else if offset == len(n.text) {
			return true
		}
		if backtrackToken < 0 || backtrackOffset == len(n.text) {
			return false
		}
		backtrackOffset++
		i, offset = backtrackToken, backtrackOffset
	}
}

// passesDollarRule reports whether an allow rule may match name. A topic that
// begins with $ is matched only by a literal first token, not by a wildcard or by
// the client id $SYS.
func (f filter) passesDollarRule(name string) bool {
	return f[0].kind == tokenLiteral || !hasDollarPrefix(name)
}

func hasDollarPrefix(name string) bool { return name != "" && name[0] == '$' }
