package auth

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/wrenmq/wrenmq/internal/monitor"
)

// Access is a kind of operation.
type Access uint8

// The kinds of Access. ReadWrite is valid only in a Rule, and Configure only for a
// queue or exchange.
const (
	Read Access = 1 << iota
	Write
	Configure
	ReadWrite = Read | Write
)

var accessNames = map[Access]string{Read: "read", Write: "write", Configure: "configure", ReadWrite: "readwrite"}

func (a Access) String() string { return accessNames[a] }

// MarshalText returns the access's name.
func (a Access) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (a *Access) UnmarshalText(text []byte) error {
	for access, name := range accessNames {
		if name == string(text) {
			*a = access
			return nil
		}
	}
	return fmt.Errorf("access %q is none of read, write and readwrite", text)
}

// DollarTopics is the filter of a rule for all topics that begin with $.
const DollarTopics = "$#"

// Rule allows or denies topics. Deny wins. An allow rule also gives its user
// access to the virtual host.
//
// Filter is an MQTT filter in which %u is the user's name, %c the client id and
// %% a percent sign. A value that is empty or holds one of # + * / or NUL
// matches nothing in an allow rule, and everything in a deny rule. To allow a
// topic that begins with $, the filter itself must begin so.
type Rule struct {
	VHost  string `json:"vhost"`
	Deny   bool   `json:"deny"`
	Access Access `json:"access"`
	Filter string `json:"filter"`
}

// Check validates the rule. Every edit does so too.
func (r Rule) Check() error {
	_, err := r.compile()
	return err
}

func (r Rule) compile() (filter, error) {
	f, err := parseFilter(r.Filter)
	if err == nil && (r.Access == 0 || r.Access > ReadWrite) {
		err = errors.New("its access must be read, write or readwrite")
	}
	if err != nil {
		return nil, fmt.Errorf("topic filter %q: %w", monitor.TruncateText(r.Filter), err)
	}
	return f, nil
}

type tokenKind uint8

const (
	tokenLiteral tokenKind = iota
	tokenUserName
	tokenClientID
	tokenSingleLevel // +
	tokenMultiLevel  // /#
	tokenAnyText     // # alone, or after the $ of DollarTopics
)

type token struct {
	kind tokenKind
	// A literal has at most wordSize bytes, and may span levels.
	text string
	literalWord
}

func newLiteral(text string) token { return token{text: text, literalWord: newLiteralWord(text)} }

// filter is a compiled Rule.Filter.
type filter []token

func parseFilter(text string) (filter, error) {
	switch {
	case text == "" || len(text) > math.MaxUint16:
		return nil, fmt.Errorf("a filter has 1 to %d bytes, not %d", math.MaxUint16, len(text))
	case !utf8.ValidString(text) || strings.Contains(text, "\x00"):
		return nil, errors.New("a filter is UTF-8 without NUL")
	case text == "#":
		return filter{{kind: tokenAnyText}}, nil
	case text == DollarTopics:
		return filter{newLiteral("$"), {kind: tokenAnyText}}, nil
	}
	var f filter
	var pending []byte
	flush := func(next ...token) {
		for text := range slices.Chunk(pending, wordSize) {
			f = append(f, newLiteral(string(text)))
		}
		f, pending = append(f, next...), pending[:0]
	}
	for i := 0; i < len(text); i++ {
		switch rest := text[i:]; {
		case rest == "/#":
			flush(token{kind: tokenMultiLevel})
			i++
		case rest[0] == '#':
			return nil, errors.New("# must be the last level, by itself")
		case rest[0] == '+':
			if i > 0 && text[i-1] != '/' || len(rest) > 1 && rest[1] != '/' {
				return nil, errors.New("+ must be a level by itself")
			}
			flush(token{kind: tokenSingleLevel})
		case strings.HasPrefix(rest, "%u"):
			flush(token{kind: tokenUserName})
			i++
		case strings.HasPrefix(rest, "%c"):
			flush(token{kind: tokenClientID})
			i++
		case strings.HasPrefix(rest, "%%"):
			pending = append(pending, '%')
			i++
		default:
			pending = append(pending, rest[0])
		}
	}
	flush()
	return f, nil
}

// isReservedByte marks the bytes with which a placeholder value could match
// outside its own topic level.
var isReservedByte = [256]bool{'#': true, '+': true, '*': true, '/': true, 0: true}

// IsValidPlaceholderValue reports whether a user name or client id is a valid value for %u
// or %c.
func IsValidPlaceholderValue(value string) bool {
	for i := range len(value) {
		if isReservedByte[value[i]] {
			return false
		}
	}
	return value != ""
}

// placeholderValues holds the values of %u and %c for one check. user is valid or
// empty; client is validated on use.
type placeholderValues struct {
	user, client string
	usedClient   bool // resolveToken has read client
	// allowDots lets a value with a dot fill an allow rule that is split at dots.
	allowDots bool
	// overlap is the user's, if the name that is checked is a routing key.
	overlap *nameOverlap
}

// maySplit reports whether value may fill the placeholder rest[0] of an allow
// rule that is split at dots. text is the name from that position on.
//
// A client chooses its own id, so dots in it must not add levels to a rule:
// under devices/%c/cmd the id plc.secret would read devices.plc.secret.cmd. They
// are harmless directly before /#, where the id plc covers more anyway.
func (f *placeholderValues) maySplit(rest filter, value, text string) bool {
	if value != f.user {
		return !hasDot(value) || f.allowDots && len(rest) > 1 && rest[1].kind == tokenMultiLevel
	}
	return (f.allowDots || !hasDot(value)) && (f.overlap == nil || !f.overlap.startsWithLongerName(text))
}

// resolveToken returns the text of a literal or the value of a placeholder, or ""
// if the value is invalid.
func (f *placeholderValues) resolveToken(t *token) string {
	switch t.kind {
	case tokenUserName:
		return f.user
	case tokenClientID:
		f.usedClient = true
		if IsValidPlaceholderValue(f.client) {
			return f.client
		}
	}
	return t.text
}
