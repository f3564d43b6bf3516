package auth

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// applyEdit applies changes before their fsync, so that a revocation takes effect
// at once even while the disk is full. It returns the journal position to wait
// for.
func (a *Authority) applyEdit(change func(*Edit) error) (store.Position, error) {
	a.editMu.Lock()
	defer a.editMu.Unlock()
	e := newEdit(a)
	if err := change(e); err != nil {
		return 0, err
	}
	drafts, err := e.compileDrafts()
	if err != nil {
		return 0, err
	}
	var tx store.Tx
	changes := Changes{}
	endsSetup := a.SetupMode() && len(drafts) > 0
	if endsSetup {
		if err := a.writeSetupMarker(); err != nil {
			return 0, fmt.Errorf("%w: %w", ErrStorage, err)
		}
		tx.Set(setupKey, []byte{1})
	}
	for name := range e.changedRoles {
		key := makeRoleKey(name)
		if role, ok := e.roles[name]; ok {
			tx.Set(key, encodeJSON(role))
		} else {
			tx.Delete(key)
		}
	}
	a.applyDrafts(e, drafts, &tx, changes)
	if endsSetup {
		a.isSetupOver.Store(true)
		a.setupUser.logOut("")
		changes[a.setupUser] = LoggedOut
		a.monitor.Log.Info().Msg("setup mode is over: the clients that it admitted are disconnected, and all need credentials now")
	}
	a.store.Commit(&tx)
	if len(changes) > 0 {
		for _, watcher := range a.watchers {
			watcher(changes)
		}
	}
	return a.store.LastDurablePosition(), nil
}

// compileDrafts validates and compiles every user that the edit affects, and
// returns their drafts sorted by name.
func (e *Edit) compileDrafts() ([]*draft, error) {
	if len(e.changedRoles) > 0 {
		for _, u := range e.authority.byID {
			if e.changesRoleOf(&u.profile.Load().grants) {
				e.ensureDraft(u.name)
			}
		}
	}
	var drafts []*draft
	newProfiles := map[profileKey]*profile{}
	for _, name := range slices.Sorted(maps.Keys(e.drafts)) {
		if d := e.drafts[name]; d != nil {
			if err := e.compileDraft(name, d, newProfiles); err != nil {
				return nil, fmt.Errorf("user %q: %w", name, err)
			}
			drafts = append(drafts, d)
		}
	}
	return drafts, nil
}

func (e *Edit) changesRoleOf(g *grants) bool {
	return slices.ContainsFunc(g.Roles, func(role string) bool { return e.changedRoles[role] })
}

func (e *Edit) compileDraft(name string, d *draft, newProfiles map[profileKey]*profile) error {
	if d.Name != name {
		return fmt.Errorf("cannot be renamed to %q", d.Name)
	}
	if err := d.Check(); err != nil {
		return err
	}
	login, err := e.resolveCertificateLogin(d)
	if err != nil {
		return err
	}
	d.CertificateLogin = login
	g := grants{removeDuplicates(d.Tags), removeDuplicates(d.Roles), d.normalize(), slices.Clone(d.TopicPermissions), d.vhostsWithRules}
	effective, err := g.flattenRoles(e.roles)
	if err != nil {
		if i := slices.IndexFunc(g.Roles, func(role string) bool { return e.changedRoles[role] && e.roles[role].Name == "" }); i >= 0 {
			return fmt.Errorf("still has role %q", g.Roles[i])
		}
		return err
	}
	for _, rule := range effective.Rules {
		if !rule.Deny && !slices.Contains(g.VHostsWithRules, rule.VHost) {
			g.VHostsWithRules = append(g.VHostsWithRules, rule.VHost)
		}
	}
	key := makeProfileKey(string(encodeJSON(g)), name)
	d.profile = newProfiles[key]
	if d.profile == nil && !e.changesRoleOf(&g) {
		d.profile = e.authority.profiles[key]
	}
	if d.profile == nil {
		if d.profile, err = compileProfile(g, name, e.roles); err != nil {
			return err
		}
		d.profile.key = key
		newProfiles[key] = d.profile
	}
	return nil
}

func (a *Authority) applyDrafts(e *Edit, drafts []*draft, tx *store.Tx, changes Changes) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, u := range e.deleted {
		a.writeTombstone(u, tx)
		a.retireName(u, tx)
		a.assignProfile(u, deletedProfile)
		u.logOut("")
		delete(a.byName, u.name)
		tx.Delete(makeUserKey(u.id))
		changes[u] = LoggedOut
	}
	a.roles = e.roles
	namesChanged := len(e.deleted) > 0
	if namesChanged {
		deleteMatching(&a.byID, (*User).Deleted)
	}
	for _, d := range drafts {
		u := d.user
		if u == nil {
			namesChanged = true
			a.hasDottedNames = a.hasDottedNames || hasDot(d.Name)
			u = a.insertUser(a.allocateUserID(), strings.Clone(d.Name), strings.Clone(d.PasswordHash))
			u.certificateLogin.Store(d.CertificateLogin)
		} else if change := u.updateCredentials(d); change != 0 {
			changes[u] = change
		} else {
			continue
		}
		a.assignProfile(u, d.profile)
		tx.Set(makeUserKey(u.id), encodeUser(d))
	}
	if namesChanged && a.hasDottedNames {
		a.updateOverlaps()
	}
}

func (a *Authority) allocateUserID() store.ID {
	id := a.store.NewIDs(1)
	if id == SetupID {
		return a.store.NewIDs(1)
	}
	return id
}

// updateCredentials gives u the password and certificate login of d. It returns
// how d as a whole changes u, or zero if d changes nothing.
func (u *User) updateCredentials(d *draft) Change {
	oldHash, _ := u.loadPasswordHash()
	oldLogin := u.certificateLogin.Swap(d.CertificateLogin)
	switch {
	case oldHash != d.PasswordHash || !d.CertificateLogin.includes(oldLogin):
		u.logOut(strings.Clone(d.PasswordHash))
		return LoggedOut
	case u.profile.Load() != d.profile || !oldLogin.includes(d.CertificateLogin):
		return RightsChanged
	}
	return 0
}

// encodeUser returns a user's record. A later version may append fields.
func encodeUser(d *draft) []byte {
	record := varint.AppendBytes(nil, d.Name)
	record = varint.AppendBytes(record, d.PasswordHash)
	record = varint.AppendBytes(record, d.profile.key.grants)
	return appendCertificateLogin(record, d.CertificateLogin)
}

// insertUser adds a user. id must be greater than all others, so that byID stays
// sorted.
func (a *Authority) insertUser(id store.ID, name, hash string) *User {
	u := newUser(id, name)
	u.hash = hash
	a.byName[name] = u
	a.byID = append(a.byID, u)
	return u
}

// assignProfile gives u the profile p, and removes the old profile from the cache
// if u was its last user.
func (a *Authority) assignProfile(u *User, p *profile) {
	if p != deletedProfile {
		p.userCount++
		a.profiles[p.key] = p
	}
	old := u.profile.Swap(p)
	u.revision.Add(1)
	if old == deletedProfile {
		return
	}
	old.userCount--
	if old.userCount == 0 && a.profiles[old.key] == old {
		delete(a.profiles, old.key)
	}
}

func makeUserKey(id store.ID) store.Key { return store.Key{Kind: store.KindUser, Owner: id} }

func makeRoleKey(name string) store.Key {
	return store.Key{Kind: store.KindRole, Item: store.HashName([]byte(name))}
}

func makeProfileKey(grants, user string) profileKey {
	if strings.Contains(grants, "{username}") {
		return profileKey{grants, user}
	}
	return profileKey{grants: grants}
}

func encodeJSON[T grants | Role | map[string]Role](value T) []byte {
	text, _ := json.Marshal(value) // these types always encode
	return text
}
