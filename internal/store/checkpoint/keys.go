package checkpoint

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
)

// The first byte of a key in Badger. The values are part of the data format.
const (
	prefixManifest = 'm'
	prefixPage     = 'p'
	prefixRecord   = 'r'
)

// PageKey identifies a page of a list. UpperBound is the highest list key that it may hold.
type PageKey struct{ List, UpperBound uint64 }

func (k PageKey) encode() []byte {
	key := append(make([]byte, 0, 17), prefixPage)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, k.List), k.UpperBound)
}

func decodePageKey(key []byte) PageKey {
	return PageKey{binary.BigEndian.Uint64(key[1:]), binary.BigEndian.Uint64(key[9:])}
}

// RecordKey identifies a keyed record. The package stores any Kind without interpreting it.
type RecordKey struct {
	Kind        uint8
	Owner, Item uint64
}

// Compare orders keys as Badger does.
func (k RecordKey) Compare(other RecordKey) int {
	return cmp.Or(cmp.Compare(k.Kind, other.Kind), cmp.Compare(k.Owner, other.Owner), cmp.Compare(k.Item, other.Item))
}

const (
	// ChunkSize is the most bytes of a record under one Badger key, which keeps every
	// value smaller than a block. The last chunk of a record is never full.
	ChunkSize = 4 << 10

	// The key lengths through a record's kind, owner and item. The key of the first
	// chunk ends there, and later chunks append their index.
	kindPrefixSize, ownerPrefixSize, recordKeySize = 2, 10, 18
)

func (k RecordKey) encode(chunkIndex int) []byte {
	key := append(make([]byte, 0, recordKeySize+4), prefixRecord, k.Kind)
	key = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, k.Owner), k.Item)
	if chunkIndex > 0 {
		key = binary.BigEndian.AppendUint32(key, uint32(chunkIndex))
	}
	return key
}

func decodeRecordKey(key []byte) RecordKey {
	return RecordKey{key[1], binary.BigEndian.Uint64(key[kindPrefixSize:]), binary.BigEndian.Uint64(key[ownerPrefixSize:])}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

const checksumSize = crc32.Size

func computeChecksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// sealValue returns a copy of value with its checksum appended, as Badger stores it.
func sealValue(key, value []byte) []byte {
	sealed := append(make([]byte, 0, len(value)+checksumSize), value...)
	return binary.LittleEndian.AppendUint32(sealed, computeChecksum(key, value))
}
