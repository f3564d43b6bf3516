package auth

import (
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/message"
)

// topicRights are a user's rules for reading, or for writing, in one virtual
// host.
type topicRights struct {
	// isUnrestricted is true if every topic is permitted. allowAll is true if every
	// topic is permitted that no deny rule or regexp excludes.
	isUnrestricted, allowAll bool
	// hasDottedRule is set if a rule holds a dot.
	hasDottedRule bool
	allow, deny   []matcher
	// regexp is RabbitMQ's topic permission on TopicExchange, if there is one.
	regexp *pattern
}

func (t *topicRights) permits(text string, m splitMode, values *placeholderValues) bool {
	n := newMatchInput(text)
	if t.deny != nil && t.denies(n, m, values) {
		return false
	}
	first := n.loadWordAt(0)
	for i := range t.allow {
		if r := &t.allow[i]; r.mayMatch(first, n.lastWord) && r.passesDollarRule(text) && r.matches(n, m, values, false) {
			return true
		}
	}
	return t.allowAll
}

func (t *topicRights) denies(n matchInput, m splitMode, values *placeholderValues) bool {
	first := n.loadWordAt(0)
	for i := range t.deny {
		if r := &t.deny[i]; r.mayMatch(first, n.lastWord) && r.matches(n, m, values, true) {
			return true
		}
	}
	return false
}

func (t *topicRights) permitsTopic(topic string, values *placeholderValues) bool {
	return t.permits(topic, splitTopic, values) && t.regexp.matchesTranslated(topic, values.client)
}

// permitsAll reports whether an MQTT filter is contained in an allow rule and
// overlaps no deny rule. It may return a false negative, never a false positive.
func (t *topicRights) permitsAll(requested string, values *placeholderValues) bool {
	denied := slices.ContainsFunc(t.deny, func(f matcher) bool {
		overlaps, _ := f.compareFilter(requested, splitTopic, values)
		return overlaps || !f.hasValidValues(values)
	})
	return !denied && t.regexp == nil && (t.allowAll || slices.ContainsFunc(t.allow, func(f matcher) bool {
		_, within := f.compareFilter(requested, splitTopic, values)
		return within && f.passesDollarRule(requested)
	}))
}

// hasValidValues reports whether each placeholder of f has a valid value.
func (f filter) hasValidValues(values *placeholderValues) bool {
	return !slices.ContainsFunc(f, func(t token) bool {
		return (t.kind == tokenUserName || t.kind == tokenClientID) && values.resolveToken(&t) == ""
	})
}

// permitsSome reports whether an MQTT filter (splitTopic) or a binding key
// (splitRoutingKey) overlaps an allow rule and is not contained in a deny rule. A
// false positive is harmless, since each delivery is checked.
func (t *topicRights) permitsSome(requested string, m splitMode, values *placeholderValues) bool {
	if !strings.ContainsAny(requested, m.wildcardBytes()) {
		return t.permits(requested, m, values)
	}
	denied := slices.ContainsFunc(t.deny, func(f matcher) bool {
		_, within := f.compareFilter(requested, m, values)
		return within
	})
	return !denied && (t.allowAll || slices.ContainsFunc(t.allow, func(f matcher) bool {
		overlaps, _ := f.compareFilter(requested, m, values)
		if m == splitTopic { // where a wildcard does not match a leading $ [MQTT-4.7.2-1]
			return overlaps && hasDollarPrefix(requested) == hasDollarPrefix(f.filter[0].text)
		}
		return overlaps && f.passesDollarRule(requested)
	}))
}

// wildcardBytes returns the single-level wildcard followed by the multi-level one.
func (m splitMode) wildcardBytes() string {
	if m == splitTopic {
		return "+#"
	}
	return "*#"
}

// compareFilter reports whether requested may match a topic that f matches, and
// whether it certainly matches only such topics.
func (f filter) compareFilter(requested string, m splitMode, values *placeholderValues) (overlaps, within bool) {
	if len(f) == 2 && f[1].kind == tokenAnyText { // DollarTopics
		return hasDollarPrefix(requested) || m == splitRoutingKey && strings.IndexAny(requested, m.wildcardBytes()) == 0, hasDollarPrefix(requested)
	}
	var buffer [256]byte
	text := buffer[:0]
	for i := range f {
		switch t := &f[i]; t.kind {
		case tokenSingleLevel:
			text = append(text, '+')
		case tokenMultiLevel:
			text = append(text, "/#"...)
		case tokenAnyText:
			text = append(text, '#')
		default:
			value := values.resolveToken(t)
			if value == "" {
				return false, false
			}
			text = append(text, value...)
		}
	}
	return compareLevels(message.UnsafeString(text), requested, m)
}

func compareLevels(rule, requested string, m splitMode) (overlaps, within bool) {
	within = true
	for {
		i, j := m.findLevelEnd(rule), m.findLevelEnd(requested)
		switch r, w := rule[:i], requested[:j]; {
		case r == "#":
			return true, within
		case w == "#":
			return true, false
		case r == "+":
		case w == m.wildcardBytes()[:1]:
			within = false
		case r != w:
			return false, false
		}
		switch ruleEnds, requestedEnds := i == len(rule), j == len(requested); {
		case requestedEnds:
			overlaps = ruleEnds || rule[i+1:] == "#"
			return overlaps, overlaps && within
		case ruleEnds: // and # also matches no level at all
			return strings.Trim(requested[j:], "#./") == "" && strings.HasSuffix(requested, "#"), false
		}
		rule, requested = rule[i+1:], requested[j+1:]
	}
}
