package mqttcodec

import "iter"

// Properties is a block of MQTT 5 properties in wire encoding, without the
// length that precedes it in a packet. A block that was decoded, or built with
// the Add methods, is well formed; reading any other stops at the first fault.
type Properties []byte

// All iterates over the properties in order, without allocating.
func (b Properties) All() iter.Seq[Property] {
	return func(yield func(Property) bool) {
		var p Property
		for r := (reader{rest: b}); r.hasMore(); {
			r.readProperty(&p)
			if r.err != nil || !yield(p) {
				return
			}
		}
	}
}

func (b Properties) find(id PropertyID) (Property, bool) {
	for p := range b.All() {
		if p.ID == id {
			return p, true
		}
	}
	return Property{}, false
}

// Uint returns the value of a numeric property, and whether it is present.
func (b Properties) Uint(id PropertyID) (uint32, bool) {
	p, ok := b.find(id)
	return p.Uint, ok
}

// Bytes returns a view of a string or binary property, and whether it is
// present.
func (b Properties) Bytes(id PropertyID) ([]byte, bool) {
	p, ok := b.find(id)
	return p.Value, ok
}

// AddUint appends a numeric property. Like the other Add methods, it reports
// false and adds nothing if the property cannot have that value. Avoiding
// repeats, and properties that a packet may not carry, is up to the caller.
func (b *Properties) AddUint(id PropertyID, n uint32) bool {
	p := Property{ID: id, Uint: n}
	if !id.kind().isInteger() || p.checkValue() != nil {
		return false
	}
	*b = appendUintProperty(*b, id, n)
	return true
}

// AddBytes appends a string or binary property.
func (b *Properties) AddBytes(id PropertyID, value []byte) bool {
	p, k := Property{ID: id, Value: value}, id.kind()
	if k != kindString && k != kindTopic && k != kindBinary || len(value) > maxStringBytes || p.checkValue() != nil {
		return false
	}
	*b = appendBytes(append(*b, byte(id)), value)
	return true
}

// AddUser appends a user property.
func (b *Properties) AddUser(name, value []byte) bool {
	if p := (Property{ID: UserProperty, Name: name, Value: value}); p.checkValue() != nil {
		return false
	}
	*b = appendBytes(appendBytes(append(*b, byte(UserProperty)), name), value)
	return true
}

// append encodes the block with its length, if the version has properties.
func (b Properties) append(dst []byte, v Version) []byte {
	if v != V5 {
		return dst
	}
	return append(appendVarint(dst, len(b)), b...)
}

// readPropertyBlock reads a property length and that many bytes. It returns nil for none.
func (r *reader) readPropertyBlock() []byte {
	if n := r.readVarint("property length"); n > 0 {
		return r.readN(int(n), "property block")
	}
	return nil
}

// readProperties reads and checks the block of a packet of type t, if the version
// has properties.
func (r *reader) readProperties(v Version, t Type) Properties {
	if v != V5 {
		return nil
	}
	block := r.readPropertyBlock()
	in := reader{rest: block}
	var p Property
	var seen propertySet
	for in.hasMore() {
		in.readCheckedProperty(&p, t, &seen)
	}
	r.fail(in.err)
	if !seen.has(AuthenticationMethod) && (t == AUTH || t == CONNECT && seen.has(AuthenticationData)) {
		r.fail(newProtocolError("%v lacks an authentication method", t))
	}
	return block
}

// perHopProperties are the message properties that a broker does not forward
// unchanged.
const perHopProperties propertySet = 1<<MessageExpiryInterval | 1<<TopicAlias | 1<<SubscriptionIdentifier | 1<<WillDelayInterval

// readMessageProperties reads and checks the property block of a PUBLISH or will. It
// passes the per-hop properties to setPerHop and returns the others: as a view if they
// are adjacent, or else copied to *scratch.
func (r *reader) readMessageProperties(t Type, scratch *[]byte, setPerHop func(PropertyID, uint32)) Properties {
	block := r.readPropertyBlock()
	in := reader{rest: block}
	var (
		p          Property
		seen       propertySet
		start, end int // of the first run of end-to-end properties
		copied     []byte
	)
	for in.hasMore() {
		from := len(block) - len(in.rest)
		in.readCheckedProperty(&p, t, &seen)
		to := len(block) - len(in.rest)
		switch {
		case in.err != nil:
			r.fail(in.err)
		case perHopProperties.has(p.ID):
			setPerHop(p.ID, p.Uint)
		case end == 0:
			start, end = from, to
		case end == from:
			end = to
		default:
			if copied == nil {
				if scratch != nil {
					copied = (*scratch)[:0]
				}
				copied = append(copied, block[start:end]...)
			}
			copied = append(copied, block[from:to]...)
		}
	}
	switch {
	case end == 0:
		return nil
	case copied == nil:
		return block[start:end:end]
	case scratch != nil:
		*scratch = copied
	}
	return copied
}
