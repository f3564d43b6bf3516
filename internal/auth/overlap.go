package auth

import (
	"iter"
	"strings"
)

// nameOverlap describes a user whose name shares routing keys with another's.
// The users plc and plc.line1 have separate MQTT topics under devices/%u/#, but
// the key devices.plc.line1.cmd spells a topic of each. Such a key is delivered
// to the MQTT subscriptions of the longer name only, and %u lets neither user
// publish or bind it over AMQP. A nameOverlap is immutable once stored.
type nameOverlap struct {
	// hasShorterName is true if the name, cut at one of its dots, is another user's.
	hasShorterName bool
	// longerNames holds the user names that continue this one after a dot.
	longerNames map[string]bool
}

// startsWithLongerName reports whether the leading levels of text spell one of
// longerNames. Dots and slashes both separate levels.
func (o *nameOverlap) startsWithLongerName(text string) bool {
	var buffer [maxNameBytes]byte
	for i := range min(len(text), maxNameBytes) {
		buffer[i] = text[i]
		if text[i] == '/' {
			buffer[i] = '.'
		}
		endsLevel := i+1 == len(text) || splitRoutingKey.isSeparator(text[i+1])
		if endsLevel && o.longerNames[string(buffer[:i+1])] {
			return true
		}
	}
	return false
}

// makeKeyValues returns the placeholder values for an AMQP client's routing key.
func (u *User) makeKeyValues() placeholderValues {
	values := placeholderValues{user: u.placeholderName, allowDots: true, overlap: u.overlap.Load()}
	if values.overlap != nil && values.overlap.hasShorterName {
		values.user = ""
	}
	return values
}

// updateOverlaps recomputes the overlap of every user after the set of names
// has changed. The caller holds a.editMu.
func (a *Authority) updateOverlaps() {
	overlaps := map[string]*nameOverlap{}
	ensureOverlap := func(name string) *nameOverlap {
		if overlaps[name] == nil {
			overlaps[name] = new(nameOverlap)
		}
		return overlaps[name]
	}
	a.hasDottedNames = false
	for _, u := range a.byID {
		a.hasDottedNames = a.hasDottedNames || hasDot(u.name)
		for prefix := range splitDotPrefixes(u.placeholderName) {
			if a.byName[prefix] == nil {
				continue
			}
			ensureOverlap(u.name).hasShorterName = true
			shorter := ensureOverlap(prefix)
			if shorter.longerNames == nil {
				shorter.longerNames = map[string]bool{}
			}
			shorter.longerNames[u.name] = true
		}
	}
	for _, u := range a.byID {
		u.overlap.Store(overlaps[u.name])
	}
}

// splitDotPrefixes yields name cut before each of its dots, longest first.
func splitDotPrefixes(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := strings.LastIndexByte(name, '.'); end > 0; end = strings.LastIndexByte(name[:end], '.') {
			if !yield(name[:end]) {
				return
			}
		}
	}
}
