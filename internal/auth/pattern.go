package auth

import (
	"errors"
	"fmt"
	"hash/maphash"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/message"
)

// pattern is a compiled regular expression of a permission. Most are only a
// literal prefix, and need no regexp program. A nil pattern matches everything.
type pattern struct {
	// literalPrefix is the anchored literal prefix, split at each {client_id}.
	literalPrefix []string
	// isExact is true if nothing may follow the prefix. Otherwise tail, if not nil,
	// must match the rest.
	isExact bool
	tail    *cachedRegexp
}

const (
	maxPatternBytes = 4096
	// clientIDMarker replaces {client_id} while an expression is parsed. It is a
	// Unicode noncharacter, so no real expression contains it.
	clientIDMarker = "\uFDD0"
)

func compilePattern(source string) (*pattern, error) {
	if source == "" { // as in RabbitMQ
		source = "^$"
	}
	if len(source) > maxPatternBytes {
		return nil, fmt.Errorf("the regular expression has %d bytes, and the limit is %d", len(source), maxPatternBytes)
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	parts := []*syntax.Regexp{tree}
	if tree.Op == syntax.OpConcat {
		parts = tree.Sub
	}
	p, rest := new(pattern), parts
	if parts[0].Op == syntax.OpBeginText && !slices.ContainsFunc(parts[1:], dependsOnPrecedingText) {
		rest = parts[1:]
		if len(rest) > 0 && rest[0].Op == syntax.OpLiteral && rest[0].Flags&syntax.FoldCase == 0 {
			p.literalPrefix, rest = strings.Split(string(rest[0].Rune), clientIDMarker), rest[1:]
		}
		p.isExact = len(rest) == 1 && rest[0].Op == syntax.OpEndText
		tree = &syntax.Regexp{Op: syntax.OpConcat, Sub: append(parts[:1:1], rest...)}
	}
	if strings.Count(source, clientIDMarker) != max(len(p.literalPrefix)-1, 0) {
		return nil, errors.New(`{client_id} can follow only ^ and plain text, as in ^devices\.{client_id}$`)
	}
	if p.isExact || len(rest) == 0 || len(rest) == 1 && rest[0].Op == syntax.OpStar {
		return p, nil
	}
	p.tail = new(cachedRegexp)
	p.tail.regexp, err = regexp.Compile(tree.String())
	return p, err
}

// dependsOnPrecedingText reports whether r has an assertion about the preceding
// text, in which case the literal prefix cannot be split off.
func dependsOnPrecedingText(r *syntax.Regexp) bool {
	switch r.Op {
	case syntax.OpBeginText, syntax.OpBeginLine, syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		return true
	}
	return slices.ContainsFunc(r.Sub, dependsOnPrecedingText)
}

// compileTopicPattern substitutes the variables of a topic permission. If user is
// not exactly one level of a routing key, an expression with {username} matches
// nothing.
func compileTopicPattern(source, user, vhost string) (*pattern, error) {
	p, err := compilePattern(strings.NewReplacer(
		"{username}", regexp.QuoteMeta(user), "{vhost}", regexp.QuoteMeta(vhost), "{client_id}", clientIDMarker,
	).Replace(source))
	if err == nil && strings.Contains(source, "{username}") && !fitsKeyLevel(user) {
		return compilePattern(`[^\s\S]`)
	}
	return p, err
}

// fitsKeyLevel reports whether value is exactly one level of a routing key.
func fitsKeyLevel(value string) bool { return IsValidPlaceholderValue(value) && !hasDot(value) }

func (p *pattern) matchesAll() bool {
	return p == nil || p.literalPrefix == nil && !p.isExact && p.tail == nil
}

func (p *pattern) matches(name, clientID string) bool {
	if p == nil {
		return true
	}
	for i, text := range p.literalPrefix {
		ok := true
		if i > 0 {
			name, ok = strings.CutPrefix(name, clientID)
			ok = ok && fitsKeyLevel(clientID)
		}
		if !ok || !strings.HasPrefix(name, text) {
			return false
		}
		name = name[len(text):]
	}
	if p.tail != nil {
		return p.tail.matches(name)
	}
	return !p.isExact || name == ""
}

var keyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// matchesTranslated matches p against the routing key of an MQTT topic or filter.
func (p *pattern) matchesTranslated(topic, clientID string) bool {
	return p == nil || p.translateAndMatch(topic, clientID)
}

func (p *pattern) translateAndMatch(topic, clientID string) bool {
	buffer := keyBuffers.Get().(*[]byte)
	defer keyBuffers.Put(buffer)
	key := append((*buffer)[:0], topic...)
	*buffer = key
	for i, c := range key {
		switch c {
		case '/':
			key[i] = '.'
		case '+':
			key[i] = '*'
		}
	}
	return p.matches(message.UnsafeString(key), clientID)
}

// cachedRegexp caches its results for recent inputs, without a lock.
type cachedRegexp struct {
	regexp *regexp.Regexp
	// A slot holds an input's randomly seeded hash, with the result in bit 0.
	slots [32]atomic.Uint64
}

var regexpCacheSeed = maphash.MakeSeed()

func (m *cachedRegexp) matches(name string) bool {
	hash := maphash.String(regexpCacheSeed, name) &^ 1
	slot := &m.slots[hash>>1%uint64(len(m.slots))]
	if known := slot.Load(); known&^1 == hash {
		return known&1 == 1
	}
	ok := m.regexp.MatchString(name)
	if ok {
		hash |= 1
	}
	slot.Store(hash)
	return ok
}
