package auth

import (
	"encoding/json"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// tombstone is what remains of a deleted user, so that the bindings, queues and
// policies that the user created keep working with the user's last rights.
//
// Its record holds the name, the grants and the definitions of the user's roles
// at deletion. Later changes to those roles do not affect it.
type tombstone struct {
	user *User
	// isReferenced is false for a loaded tombstone until UserByID returns it.
	isReferenced atomic.Bool
}

var tombstoneItem = store.HashName([]byte("deleted-user"))

func makeTombstoneKey(id store.ID) store.Key {
	return store.Key{Kind: store.KindSetting, Owner: id, Item: tombstoneItem}
}

// TopologyRights returns the user against which to check the bindings,
// dead-lettering and policies that u created. That is u itself until u is
// deleted. From then on it is a user with the same name and ID and the rights
// that u had at deletion, which reports Deleted and so can neither log in nor
// own a session. TopologyRights takes no lock and does not allocate.
func (u *User) TopologyRights() *User {
	if snapshot := u.lastRights.Load(); snapshot != nil {
		return snapshot
	}
	return u
}

// PruneTombstones deletes the tombstones of the users that no UserByID call has
// asked for since Open. Call it once, after all stored state has been loaded.
func (a *Authority) PruneTombstones() {
	a.editMu.Lock()
	defer a.editMu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, entry := range a.tombstones {
		if !entry.isReferenced.Load() {
			delete(a.tombstones, id)
			a.store.Delete(makeTombstoneKey(id))
		}
	}
}

// writeTombstone records the current rights of u, which is about to be deleted.
// It must run before the edit replaces a.roles.
func (a *Authority) writeTombstone(u *User, tx *store.Tx) {
	current := u.profile.Load()
	roles := map[string]Role{}
	for _, name := range current.Roles {
		if role, ok := a.roles[name]; ok {
			roles[name] = role
		}
	}
	record := varint.AppendBytes(nil, u.name)
	record = varint.AppendBytes(record, current.key.grants)
	record = varint.AppendBytes(record, encodeJSON(roles))
	tx.Set(makeTombstoneKey(u.id), record)
	a.addTombstone(u, current).isReferenced.Store(true)
}

func (a *Authority) addTombstone(u *User, rights *profile) *tombstone {
	snapshot := newUser(u.id, u.name)
	snapshot.isSnapshot = true
	snapshot.profile.Store(rights)
	snapshot.overlap.Store(u.overlap.Load())
	u.lastRights.Store(snapshot)
	entry := &tombstone{user: u}
	a.tombstones[u.id] = entry
	return entry
}

// loadTombstones reads the tombstone records. A user whose record cannot be
// decoded has no rights.
func (a *Authority) loadTombstones() error {
	profiles := map[profileKey]*profile{}
	return a.store.Load(store.KindSetting, func(key store.Key, value []byte) error {
		if key.Item != tombstoneItem {
			return nil
		}
		reader := varint.NewReader(value)
		name := string(reader.Bytes())
		encodedGrants := reader.Bytes()
		encodedRoles := reader.Bytes()
		cacheKey := makeProfileKey(string(encodedGrants)+string(encodedRoles), name)
		if profiles[cacheKey] == nil {
			rights, err := decodeLastRights(name, encodedGrants, encodedRoles)
			if err != nil {
				a.monitor.Log.Error().Err(err).Uint64("id", uint64(key.Owner)).Msg("cannot decode the rights of a deleted user; its bindings receive nothing")
				rights = deletedProfile
			}
			profiles[cacheKey] = rights
		}
		a.addTombstone(newUser(key.Owner, name), profiles[cacheKey])
		return nil
	})
}

func decodeLastRights(name string, encodedGrants, encodedRoles []byte) (*profile, error) {
	var userGrants grants
	if err := json.Unmarshal(encodedGrants, &userGrants); err != nil {
		return nil, err
	}
	var roles map[string]Role
	if err := json.Unmarshal(encodedRoles, &roles); err != nil {
		return nil, err
	}
	return compileProfile(userGrants, name, roles)
}
