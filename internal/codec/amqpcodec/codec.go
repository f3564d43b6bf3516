package amqpcodec

import "github.com/wrenmq/wrenmq/internal/fieldtable"

// fieldCodec encodes or decodes a method's fields, so that each method lists them once.
// Encoding never writes to a field.
type fieldCodec struct {
	buf         []byte // the input left to decode, or the output so far
	isDecoding  bool
	isTruncated bool  // the input ended inside a field
	err         error // the first field that was complete but invalid
}

func (c *fieldCodec) advance(rest []byte, ok bool) {
	c.buf, c.isTruncated = rest, c.isTruncated || !ok
}

func codeInteger[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *fieldCodec, field *T, size int) {
	if !c.isDecoding {
		c.buf = fieldtable.AppendUint(c.buf, uint64(*field), size)
		return
	}
	n, rest, ok := fieldtable.CutUint(c.buf, size)
	*field = T(n)
	c.advance(rest, ok)
}

func (c *fieldCodec) octet(field *uint8)       { codeInteger(c, field, 1) }
func (c *fieldCodec) uint16(field *uint16)     { codeInteger(c, field, 2) }
func (c *fieldCodec) uint32(field *uint32)     { codeInteger(c, field, 4) }
func (c *fieldCodec) uint64(field *uint64)     { codeInteger(c, field, 8) }
func (c *fieldCodec) methodID(field *MethodID) { codeInteger(c, field, 4) }

func (c *fieldCodec) replyCodeAndText(code *ReplyCode, text *string) {
	codeInteger(c, code, 2)
	c.shortStrings(text)
}

// ticket and reservedString are reserved fields of 0-9-1: zero when encoded, ignored when decoded.
func (c *fieldCodec) ticket()         { c.uint16(new(uint16)) }
func (c *fieldCodec) reservedString() { c.shortStrings(new(string)) }

// bits encodes or decodes consecutive bit fields, which share an octet.
func (c *fieldCodec) bits(fields ...*bool) {
	var octet uint8
	for i, field := range fields {
		if *field {
			octet |= 1 << i
		}
	}
	c.octet(&octet)
	if c.isDecoding {
		for i, field := range fields {
			*field = octet&(1<<i) != 0
		}
	}
}

func (c *fieldCodec) shortStrings(fields ...*string) {
	for _, field := range fields {
		if !c.isDecoding {
			c.buf = fieldtable.AppendShortString(c.buf, *field)
			continue
		}
		s, rest, ok := fieldtable.CutShortString(c.buf)
		*field = string(s)
		c.advance(rest, ok)
	}
}

func (c *fieldCodec) longString(field *string) {
	s := []byte(*field)
	c.longBytes(&s)
	if c.isDecoding {
		*field = string(s)
	}
}

func (c *fieldCodec) table(field *fieldtable.Table) {
	c.longBytes((*[]byte)(field))
	if c.isDecoding && c.err == nil {
		c.err = ValidateTable(*field)
	}
}

func (c *fieldCodec) longBytes(field *[]byte) {
	if !c.isDecoding {
		c.buf = fieldtable.AppendLongString(c.buf, *field)
		return
	}
	s, rest, ok := fieldtable.CutLongString(c.buf)
	if len(s) > 0 {
		*field = s
	}
	c.advance(rest, ok)
}

// packBits puts two consecutive bit fields into their octet.
func packBits(first, second bool) (octet byte) {
	if first {
		octet = 1
	}
	if second {
		octet |= 2
	}
	return octet
}
