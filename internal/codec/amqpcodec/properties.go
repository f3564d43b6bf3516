package amqpcodec

import (
	"encoding/binary"
	"math/bits"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// PropertyFlags says which properties a message has.
type PropertyFlags uint16

// The flags, in the order in which their properties follow on the wire.
const (
	HasContentType PropertyFlags = 1 << (15 - iota)
	HasContentEncoding
	HasHeaders
	HasDeliveryMode
	HasPriority
	HasCorrelationID
	HasReplyTo
	HasExpiration
	HasMessageID
	HasTimestamp
	HasType
	HasUserID
	HasAppID
	HasClusterID

	undefinedFlags = HasClusterID - 1
)

// The delivery modes.
const (
	Transient  = 1
	Persistent = 2
)

// Properties is a view of a property block: the flags of a content header and
// the list behind them. Flags alone decides which fields count, since a property
// that is present may be empty or zero.
type Properties struct {
	Flags           PropertyFlags
	DeliveryMode    uint8
	Priority        uint8
	Timestamp       uint64 // seconds since 1970
	Headers         fieldtable.Table
	ContentType     []byte
	ContentEncoding []byte
	CorrelationID   []byte
	ReplyTo         []byte
	Expiration      []byte
	MessageID       []byte
	Type            []byte
	UserID          []byte
	AppID           []byte
	ClusterID       []byte
}

// Has reports whether any of the given properties is present.
func (p *Properties) Has(flags PropertyFlags) bool { return p.Flags&flags != 0 }

// firstFlag returns the flag in f whose property is encoded first.
func (f PropertyFlags) firstFlag() PropertyFlags { return 1 << (bits.Len16(uint16(f)) - 1) }

// getShortStringField returns the field of a property that is a short string.
func (p *Properties) getShortStringField(flag PropertyFlags) *[]byte {
	switch flag {
	case HasContentType:
		return &p.ContentType
	case HasContentEncoding:
		return &p.ContentEncoding
	case HasCorrelationID:
		return &p.CorrelationID
	case HasReplyTo:
		return &p.ReplyTo
	case HasExpiration:
		return &p.Expiration
	case HasMessageID:
		return &p.MessageID
	case HasType:
		return &p.Type
	case HasUserID:
		return &p.UserID
	case HasAppID:
		return &p.AppID
	default:
		return &p.ClusterID
	}
}

// FlagsOf returns the flags of a property block without decoding the properties.
func FlagsOf(block []byte) PropertyFlags {
	flags, _, _ := fieldtable.CutUint(block, 2)
	return PropertyFlags(flags)
}

// Decode makes p a view of block. It validates everything except the contents of Headers,
// so that decoding a stored block is cheap. For a block from a peer, also call
// ValidateTable. An empty block has no properties.
func (p *Properties) Decode(block []byte) error {
	*p = Properties{}
	if len(block) == 0 {
		return nil
	}
	flags, rest, ok := fieldtable.CutUint(block, 2)
	p.Flags = PropertyFlags(flags)
	if p.Has(undefinedFlags) {
		return Errorf(SyntaxError, "property flags 0x%04X name a property that basic does not have", flags)
	}
	for remaining := p.Flags; remaining != 0 && ok; remaining &^= remaining.firstFlag() {
		var n uint64
		switch flag := remaining.firstFlag(); flag {
		case HasHeaders:
			p.Headers, rest, ok = fieldtable.CutLongString(rest)
		case HasDeliveryMode:
			n, rest, ok = fieldtable.CutUint(rest, 1)
			p.DeliveryMode = uint8(n)
		case HasPriority:
			n, rest, ok = fieldtable.CutUint(rest, 1)
			p.Priority = uint8(n)
		case HasTimestamp:
			p.Timestamp, rest, ok = fieldtable.CutUint(rest, 8)
		default:
			*p.getShortStringField(flag), rest, ok = fieldtable.CutShortString(rest)
		}
	}
	if !ok || len(rest) > 0 {
		return Errorf(FrameError, "the properties flagged 0x%04X do not match the size of their content header", flags)
	}
	return nil
}

// Append appends the property block.
func (p *Properties) Append(dst []byte) []byte {
	flags := p.Flags &^ undefinedFlags
	dst = binary.BigEndian.AppendUint16(dst, uint16(flags))
	for remaining := flags; remaining != 0; remaining &^= remaining.firstFlag() {
		switch flag := remaining.firstFlag(); flag {
		case HasHeaders:
			dst = fieldtable.AppendLongString(dst, p.Headers)
		case HasDeliveryMode:
			dst = append(dst, p.DeliveryMode)
		case HasPriority:
			dst = append(dst, p.Priority)
		case HasTimestamp:
			dst = binary.BigEndian.AppendUint64(dst, p.Timestamp)
		default:
			dst = fieldtable.AppendShortString(dst, *p.getShortStringField(flag))
		}
	}
	return dst
}
