package management

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/store"
)

// The definitions file is imported at every start. So that a restart undoes no
// deletion, new password or revoked right, its users, roles and permissions are
// applied only where the file has changed since the previous start.

// baselinePrefix starts the setting record of a baseline, whose JSON follows.
const baselinePrefix = "definitions-baseline:"

// baseline records the definitions file's entries for one user or role at one start.
type baseline struct {
	// Subject is "user/NAME" or "role/NAME".
	Subject string `json:"subject"`
	// PasswordHash is a salted hash, since the file may hold the password itself.
	PasswordHash *string `json:"password_hash,omitempty"`
	// Digests has a digest of every other field and of each permission.
	Digests map[string]uint64 `json:"digests"`
}

// hasUserEntry reports whether the file defined the user, and not only permissions
// for it. b may be nil.
func (b *baseline) hasUserEntry() bool { return b != nil && b.Digests["tags"] != 0 }

func makeBaselineKey(subject string) store.Key {
	return store.Key{Kind: store.KindSetting, Item: store.HashName([]byte(baselinePrefix + subject))}
}

// startupFilter removes the unchanged entries from an importer's file.
type startupFilter struct {
	*importer
	// previous holds the stored baselines, and current those of the file.
	previous, current map[string]*baseline
	// createdUsers do not exist yet, so all their entries apply.
	createdUsers map[string]bool
}

// addChangedUsers is addUsers for the import at start-up. It stores the baselines
// afterwards, so a crash in between only repeats the import before any client
// has connected.
func (im *importer) addChangedUsers() error {
	filter := startupFilter{importer: im, previous: map[string]*baseline{}, current: map[string]*baseline{}, createdUsers: map[string]bool{}}
	if err := filter.loadBaselines(); err != nil {
		return err
	}
	filter.removeUnchangedEntries()
	if err := im.addUsers(); err != nil {
		return err
	}
	filter.saveBaselines()
	return nil
}

func (f *startupFilter) loadBaselines() error {
	return f.Store.Load(store.KindSetting, func(key store.Key, value []byte) error {
		var stored baseline
		text, isBaseline := bytes.CutPrefix(value, []byte(baselinePrefix))
		if isBaseline && json.Unmarshal(text, &stored) == nil && key == makeBaselineKey(stored.Subject) {
			f.previous[stored.Subject] = &stored
		}
		return nil
	})
}

func (f *startupFilter) saveBaselines() {
	for subject, current := range f.current {
		previous := f.previous[subject]
		if previous == nil || !maps.Equal(previous.Digests, current.Digests) || !equalPointees(previous.PasswordHash, current.PasswordHash) {
			text, _ := json.Marshal(current) // a baseline has only strings and numbers
			f.Store.Set(makeBaselineKey(subject), append([]byte(baselinePrefix), text...))
		}
	}
	for subject := range f.previous {
		if f.current[subject] == nil {
			f.Store.Delete(makeBaselineKey(subject))
		}
	}
}

func equalPointees(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

func (f *startupFilter) ensureBaseline(subject string) *baseline {
	if f.current[subject] == nil {
		f.current[subject] = &baseline{Subject: subject, Digests: map[string]uint64{}}
	}
	return f.current[subject]
}

// recordField adds a field to the subject's current baseline, and reports whether
// it differs from the previous one.
func (f *startupFilter) recordField(subject, field string, value any) (hasChanged bool) {
	text, _ := json.Marshal(value) // it was decoded from JSON
	digest := store.HashName(text)
	f.ensureBaseline(subject).Digests[field] = digest
	return f.previous[subject] == nil || f.previous[subject].Digests[field] != digest
}

func (f *startupFilter) removeUnchangedEntries() {
	existingRoles := map[string]bool{}
	for _, role := range f.Users.Roles() {
		existingRoles[role.Name] = true
	}
	// A deleted role is defined again: it has no users, and a new one may need it.
	f.file.Roles = slices.DeleteFunc(f.file.Roles, func(role auth.Role) bool {
		return !f.recordField("role/"+role.Name, "rights", role.Rights) && existingRoles[role.Name]
	})
	var users []userDefinition
	for _, definition := range f.file.Users {
		if f.reduceUser(&definition) {
			users = append(users, definition)
		}
	}
	f.file.Users = users
	f.file.Permissions = slices.DeleteFunc(f.file.Permissions, func(p Permission) bool {
		return !f.shouldImportPermission(p.User, p.VHost, "permission", p.Permission)
	})
	f.file.TopicPermissions = slices.DeleteFunc(f.file.TopicPermissions, func(p TopicPermission) bool {
		return !f.shouldImportPermission(p.User, p.VHost, "topic permission on "+p.Exchange, p.TopicPermission)
	})
}

// reduceUser clears the fields of definition that must not be applied, and reports
// whether the rest is to be imported.
func (f *startupFilter) reduceUser(definition *userDefinition) bool {
	subject, user := "user/"+definition.Name, f.Users.User(definition.Name)
	isNewEntry := !f.previous[subject].hasUserEntry()
	passwordChanged := f.recordPassword(subject, definition, user)
	certificatesChanged := f.recordField(subject, "certificates", []any{definition.CertificateLogin, definition.CertificateFingerprints})
	tagsChanged := f.recordField(subject, "tags", definition.Tags)
	rolesChanged := f.recordField(subject, "roles", definition.Roles)
	rulesChanged := f.recordField(subject, "rules", []any{definition.Rules, definition.Ruled})

	if user == nil {
		hasNewCredentials := passwordChanged || certificatesChanged && definition.CertificateFingerprints != nil && len(*definition.CertificateFingerprints) > 0
		if f.Users.WasDeleted(definition.Name) && (isNewEntry || !hasNewCredentials) {
			f.recordSkipped(fmt.Sprintf("user %q", definition.Name), errors.New("it was deleted; remove it from the file, or give it a new password or certificate there"))
			return false
		}
		f.createdUsers[definition.Name] = true
		return true
	}
	if passwordChanged && isNewEntry {
		f.recordSkipped(fmt.Sprintf("the password of user %q", definition.Name), errors.New("the user has another one or none, which may be the newer setting; replace it with `wrenmq user passwd`"))
		passwordChanged = false
	}
	if isNewEntry && changesCertificateLogin(definition, user) {
		f.recordSkipped(fmt.Sprintf("the certificate login of user %q", definition.Name), errors.New("the user has another setting, which may be newer; replace it with `wrenmq user certificate`"))
		certificatesChanged = false
	}
	if !passwordChanged {
		definition.Password, definition.PasswordHash = nil, nil
	}
	if !certificatesChanged {
		definition.CertificateLogin, definition.CertificateFingerprints = nil, nil
	}
	if !tagsChanged {
		definition.Tags = nil
	}
	if !rolesChanged {
		definition.Roles = nil
	}
	if !rulesChanged {
		definition.Rules, definition.Ruled = nil, nil
	}
	return passwordChanged || certificatesChanged || tagsChanged || rolesChanged || rulesChanged
}

// changesCertificateLogin reports whether definition gives user another
// certificate login.
func changesCertificateLogin(definition *userDefinition, user *auth.User) bool {
	account := user.Account()
	current := account.CertificateLogin
	applyUserChange(&definition.UserChange, &account)
	return account.CertificateLogin.Enabled != current.Enabled || !slices.Equal(account.CertificateLogin.Fingerprints, current.Fingerprints)
}

// recordPassword is recordField for the password. Without a previous baseline it
// compares with the password of user, which may be nil.
func (f *startupFilter) recordPassword(subject string, definition *userDefinition, user *auth.User) (hasChanged bool) {
	previousHash := getPasswordHash(user)
	if previous := f.previous[subject]; previous.hasUserEntry() {
		previousHash = *cmp.Or(previous.PasswordHash, new(string))
	}
	hashed := definition.UserChange
	if err := hashPassword(&hashed, previousHash); err != nil || hashed.PasswordHash == nil {
		return false // prepareUser reports the error
	}
	definition.Password, definition.PasswordHash = nil, hashed.PasswordHash
	f.ensureBaseline(subject).PasswordHash = hashed.PasswordHash
	return *hashed.PasswordHash != previousHash
}

// shouldImportPermission reports whether a permission is new or has changed. Its
// digest covers the virtual host's ID, since deleting a virtual host removes its
// permissions.
func (f *startupFilter) shouldImportPermission(user, vhostName, field string, permission any) bool {
	vhostName = cmp.Or(vhostName, f.file.OriginalVHost, broker.DefaultVHost)
	vhost, exists := f.Broker.FindVHost(vhostName), f.Users.User(user) != nil
	if vhost == nil || !exists && !f.createdUsers[user] && !f.Users.WasDeleted(user) {
		return true // addUsers reports what is missing, and the next start tries again
	}
	hasChanged := f.recordField("user/"+user, field+" in "+vhostName, []any{permission, vhost.ID()})
	return f.createdUsers[user] || exists && hasChanged
}
