package uplink

import (
	"fmt"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// record is the stored state of an uplink, apart from its messages. It outlives the
// settings, so that an uplink that is configured again finds its upstream session.
//
// The encoding is name, identity and the filters. Format 1 ends there. Now an empty
// string ends the filters, and optional fields follow; a reader ignores unknown ones.
type record struct {
	id   store.ID // of the backlog; the parked messages have id+1
	name string
	// identity is random. It tells this uplink from those with its name on other nodes.
	identity      string
	upstreamState upstream.State
	// deferredID is that of the deferredStore. It is zero in a record of format 1.
	deferredID store.ID
}

const recordFlagEchoFilter = 1 << 0

func (r *record) encode() []byte {
	value := varint.AppendBytes(nil, r.name)
	value = varint.AppendBytes(value, r.identity)
	for _, filter := range r.upstreamState.Filters {
		value = varint.AppendBytes(value, filter)
	}
	value = varint.AppendBytes(value, "")
	value = varint.AppendBytes(value, r.upstreamState.SessionClientID)
	var flags uint64
	if r.upstreamState.HasEchoFilter {
		flags |= recordFlagEchoFilter
	}
	return varint.Append(value, flags, uint64(r.deferredID))
}

func decodeRecord(id store.ID, value []byte) (record, error) {
	fields := varint.NewReader(value)
	r := record{id: id, name: string(fields.Bytes()), identity: string(fields.Bytes())}
	for filter := fields.OptionalBytes(); len(filter) > 0; filter = fields.OptionalBytes() {
		r.upstreamState.Filters = append(r.upstreamState.Filters, string(filter))
	}
	r.upstreamState.SessionClientID = string(fields.OptionalBytes())
	r.upstreamState.HasEchoFilter = fields.OptionalUint()&recordFlagEchoFilter != 0
	r.deferredID = store.ID(fields.OptionalUint())
	if !fields.Valid() {
		return record{}, fmt.Errorf("cannot decode uplink record %d: a field exceeds its %d bytes", id, len(value))
	}
	return r, nil
}

func (r *record) save(s *store.Store) store.Position {
	return s.Set(store.Key{Kind: store.KindUplink, Owner: r.id}, r.encode())
}

// loadRecords returns the records by uplink name.
func loadRecords(s *store.Store) (map[string]record, error) {
	records := map[string]record{}
	err := s.Load(store.KindUplink, func(key store.Key, value []byte) error {
		r, err := decodeRecord(key.Owner, value)
		records[r.name] = r
		return err
	})
	return records, err
}
