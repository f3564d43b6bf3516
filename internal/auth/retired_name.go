package auth

import (
	"slices"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// retiredName identifies the certificates and tokens of the deleted users of one
// name, so that they do not log in as a later user of that name.
type retiredName struct {
	// certificates holds the short fingerprints that the users are known to have had.
	certificates []uint64
	// localCutoff and issuerCutoff are the Unix time of the latest deletion by this
	// machine's clock and by the token issuer's. Neither ever decreases.
	localCutoff, issuerCutoff int64
	// deletedAt has a monotonic reading. It is zero for a deletion before start-up.
	deletedAt time.Time
}

// retiredNamePrefix marks the setting records of retired names, and seeds their keys.
const retiredNamePrefix = "retired-name:"

// WasDeleted reports whether a user of this name has ever been deleted.
func (a *Authority) WasDeleted(name string) bool {
	_, isRetired := a.lookUpRetiredName(name)
	return isRetired
}

func (a *Authority) lookUpRetiredName(name string) (retired retiredName, isRetired bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	retired, isRetired = a.retiredNames[name]
	return retired, isRetired
}

// retireName records the deletion of u. The caller holds a.editMu and a.mu.
func (a *Authority) retireName(u *User, tx *store.Tx) {
	retired := a.retiredNames[u.name]
	retired.certificates = removeDuplicates(slices.Concat(retired.certificates, u.listKnownCertificates()))
	retired.deletedAt = time.Now()
	retired.advanceCutoffs(&a.issuerClock)
	a.retiredNames[u.name] = retired
	tx.Set(encodeRetiredName(u.name, retired))
}

func encodeRetiredName(name string, retired retiredName) (store.Key, []byte) {
	record := varint.AppendBytes(nil, retiredNamePrefix+name)
	record = varint.AppendBytes(record, varint.Append(nil, retired.certificates...))
	record = varint.Append(record, uint64(retired.localCutoff), uint64(retired.issuerCutoff))
	return makeRetiredNameKey(retiredNamePrefix + name), record
}

func makeRetiredNameKey(prefixedName string) store.Key {
	return store.Key{Kind: store.KindSetting, Item: store.HashName([]byte(prefixedName))}
}

func (a *Authority) loadRetiredNames() error {
	return a.store.Load(store.KindSetting, func(key store.Key, value []byte) error {
		reader := varint.NewReader(value)
		prefixedName := string(reader.Bytes())
		name, hasPrefix := strings.CutPrefix(prefixedName, retiredNamePrefix)
		if !hasPrefix || key != makeRetiredNameKey(prefixedName) {
			return nil
		}
		var retired retiredName
		for list := varint.NewReader(reader.Bytes()); list.More(); {
			retired.certificates = append(retired.certificates, list.Uint())
		}
		retired.localCutoff = int64(reader.OptionalUint())
		retired.issuerCutoff = int64(reader.OptionalUint())
		a.retiredNames[name] = retired
		return nil
	})
}
