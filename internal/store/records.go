package store

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// ID permanently identifies a session, a queue or another owner. None is issued twice.
type ID uint64

// Kind is a type of keyed record. The values are part of the data format. The store
// preserves the records of kinds that this version does not define.
type Kind uint8

// The kinds. Each belongs to one package, which defines the encoding of its values.
const (
	kindIDCeiling Kind = iota
	KindVirtualHost
	KindExchange
	KindQueue
	KindBinding
	KindPolicy
	KindSession
	KindSubscription
	KindSharedGroup
	KindWill
	KindInboundQoS2  // an inbound QoS 2 packet id that awaits its PUBREL
	KindOutboundQoS2 // an outbound QoS 2 packet id that awaits its PUBCOMP
	KindRetained
	KindUser
	KindRole
	KindSetting
	KindUplink
	KindConsumerOffset    // the offset that a named consumer has stored for a stream
	KindPublisherSequence // the last sequence number of a named publisher to a stream
)

// Key identifies a record. Names belong in the value, so that keys stay short.
type Key struct {
	Kind  Kind
	Owner ID
	Item  uint64
}

// HashName derives the Item of a Key from a name.
func HashName(name []byte) uint64 {
	sum := sha256.Sum256(name)
	return binary.BigEndian.Uint64(sum[:])
}

func (k Key) append(dst []byte) []byte {
	return varint.Append(dst, uint64(k.Kind), uint64(k.Owner), k.Item)
}

func decodeKey(r *varint.Reader) Key { return Key{Kind(r.Uint()), ID(r.Uint()), r.Uint()} }

func (k Key) toRecordKey() checkpoint.RecordKey {
	return checkpoint.RecordKey{Kind: uint8(k.Kind), Owner: uint64(k.Owner), Item: k.Item}
}

// Set stores a record in a transaction of its own. It may be called under any lock.
func (s *Store) Set(key Key, value []byte) Position {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	return s.commitChange(change{operation: operation{kind: opSet, key: key, value: value}})
}

// Delete deletes a record in a transaction of its own. It may be called under any lock.
func (s *Store) Delete(key Key) Position {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	return s.commitChange(change{operation: operation{kind: opDelete, key: key}})
}

// Load visits the records of kind as start-up found them, in key order. The value is
// valid only during the call to visit, which may change the store but must not call
// Load.
func (s *Store) Load(kind Kind, visit func(key Key, value []byte) error) error {
	s.checkpointer.viewLock.RLock()
	defer s.checkpointer.viewLock.RUnlock()
	return s.checkpointer.getDB().ScanKind(uint8(kind), func(key checkpoint.RecordKey, value []byte) error {
		return visit(Key{Kind(key.Kind), ID(key.Owner), key.Item}, value)
	})
}

// idBlockSize ids are reserved by one record.
const idBlockSize = 1 << 14

// NewIDs returns the first of count consecutive ids.
func (s *Store) NewIDs(count int) ID {
	m := &s.memtable
	m.Lock()
	defer m.Unlock()
	first := m.nextID
	m.nextID += ID(count)
	if m.nextID > m.idCeiling {
		m.idCeiling = m.nextID + idBlockSize
		value := varint.Append(nil, uint64(m.idCeiling))
		s.commitChange(change{operation: operation{kind: opSet, key: Key{Kind: kindIDCeiling}, value: value}})
	}
	return first
}
