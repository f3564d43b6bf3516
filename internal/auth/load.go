package auth

import (
	"encoding/json"
	"errors"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// loadRecords loads the roles and users. A record that cannot be decoded leaves
// its users without rights, and does not affect other users.
func (a *Authority) loadRecords() error {
	err := a.store.Load(store.KindRole, func(_ store.Key, value []byte) error {
		var role Role
		if err := json.Unmarshal(value, &role); err != nil {
			a.monitor.Log.Error().Err(err).Msg("cannot decode a role record")
		} else {
			a.roles[role.Name] = role
		}
		return nil
	})
	if err != nil {
		return err
	}
	hadUsers := false
	err = a.store.Load(store.KindUser, func(key store.Key, value []byte) error {
		hadUsers = true
		r := varint.NewReader(value)
		name := string(r.Bytes())
		hash := string(r.Bytes())
		stored := string(r.Bytes())
		certificateLogin := readCertificateLogin(&r, hash != "")
		if !r.Valid() {
			a.monitor.Log.Error().Uint64("id", uint64(key.Owner)).Msg("cannot decode a user record")
			return nil
		}
		u := a.insertUser(key.Owner, name, hash)
		u.certificateLogin.Store(certificateLogin)
		a.assignProfile(u, a.loadProfile(stored, name))
		return nil
	})
	a.updateOverlaps()
	return errors.Join(err, a.loadTombstones(), a.loadRetiredNames(), a.loadSetup(hadUsers))
}

func (a *Authority) loadProfile(stored, user string) *profile {
	key := makeProfileKey(stored, user)
	p := a.profiles[key]
	if p != nil {
		return p
	}
	var g grants
	err := json.Unmarshal([]byte(stored), &g)
	if err == nil {
		p, err = compileProfile(g, user, a.roles)
	}
	if err != nil {
		a.monitor.Log.Error().Err(err).Str("user", user).Msg("cannot compile the stored rights; this user and all with the same rights are denied everything until they are corrected")
		p = &profile{grants: g, defaultRights: noRights}
	}
	p.key = key
	return p
}
