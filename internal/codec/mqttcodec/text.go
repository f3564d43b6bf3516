package mqttcodec

import (
	"encoding/binary"
	"unicode"
	"unicode/utf8"
)

// IsDisallowedRune reports whether r is a control character or a Unicode
// noncharacter. Section 1.5.4 lets a receiver treat a packet with one as
// malformed, and libmosquitto does, so a message that carries one disconnects
// those subscribers (section 5.4.9).
func IsDisallowedRune(r rune) bool {
	return unicode.IsControl(r) || r >= 0xFDD0 && r <= 0xFDEF || r&0xFFFE == 0xFFFE
}

// CheckText returns an [*Error] that names field if text has a code point for
// which [IsDisallowedRune] is true.
func CheckText(text []byte, field string) error {
	if isPrintableASCII(text) {
		return nil
	}
	for offset := 0; offset < len(text); {
		r, size := utf8.DecodeRune(text[offset:])
		if IsDisallowedRune(r) {
			return newMalformedError("%s contains the disallowed character %U at byte %d", field, r, offset)
		}
		offset += size
	}
	return nil
}

// isPrintableASCII reports whether every byte of text is from 0x20 to 0x7E. It
// tests eight bytes at a time.
func isPrintableASCII(text []byte) bool {
	if len(text) < 8 {
		for _, c := range text {
			if c < 0x20 || c > 0x7E {
				return false
			}
		}
		return true
	}
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	// Subtracting 0x20 sets the high bit of a lower byte or of 0xFF, and adding
	// one sets that of any other byte from 0x7F.
	flagBytes := func(b []byte) uint64 {
		word := binary.LittleEndian.Uint64(b)
		return (word - 0x20*ones) | (word + ones)
	}
	flagged := flagBytes(text[len(text)-8:])
	for ; len(text) > 8; text = text[8:] {
		flagged |= flagBytes(text)
	}
	return flagged&highBits == 0
}

// checkText applies [CheckText] to the strings of p.
func (p *Property) checkText() error {
	rule := &propertyRules[p.ID]
	if rule.kind == kindBinary {
		return nil
	}
	if err := CheckText(p.Name, rule.name); err != nil {
		return err
	}
	return CheckText(p.Value, rule.name)
}

// CheckText applies [CheckText] to every string property.
func (b Properties) CheckText() error {
	if len(b) == 0 { // inlined into the caller
		return nil
	}
	return b.checkEachText()
}

func (b Properties) checkEachText() error {
	var p Property
	for r := (reader{rest: b}); r.hasMore(); {
		r.readProperty(&p)
		if r.err != nil {
			break
		}
		if err := p.checkText(); err != nil {
			return err
		}
	}
	return nil
}

// AppendAllowed appends to dst the properties that pass [Properties.CheckText].
// dst may be b[:0].
func (b Properties) AppendAllowed(dst []byte) []byte {
	var p Property
	for r := (reader{rest: b}); r.hasMore(); {
		encoded := r.rest
		r.readProperty(&p)
		if r.err == nil && p.checkText() == nil {
			dst = append(dst, encoded[:len(encoded)-len(r.rest)]...)
		}
	}
	return dst
}
