package auth

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Errors of an edit, for errors.Is. ErrStorage is a server fault; every other
// error means that the request was invalid.
var (
	ErrNotFound = errors.New("does not exist")
	ErrExists   = errors.New("exists already")
	ErrStorage  = errors.New("cannot store the change")
)

const maxNameBytes = 255

// Edit collects changes to users and roles. The caller changes a user by assigning
// to the Account that Edit returns. Both are valid only during Authority.Edit.
type Edit struct {
	authority *Authority
	drafts    map[string]*draft
	deleted   []*User
	roles     map[string]Role
	// changedRoles holds the names of the roles that were set or deleted.
	changedRoles map[string]bool
}

// draft is the state of a user after the edit. A nil entry in Edit.drafts marks a
// deleted user.
type draft struct {
	Account
	user            *User // nil if the edit creates the user
	vhostsWithRules []string
	profile         *profile
}

// Edit applies the changes that change makes, atomically: it applies none if one
// is invalid or change returns an error. They take effect at once, and are durable
// when Edit returns.
func (a *Authority) Edit(change func(*Edit) error) error {
	var edit *Edit
	position, err := a.applyEdit(func(e *Edit) error {
		edit = e
		return change(e)
	})
	if err != nil {
		return err
	}
	if err := a.store.Sync(position); err != nil {
		return fmt.Errorf("%w: %w", ErrStorage, err)
	}
	a.waitForTokenCutoffs(edit)
	return nil
}

// AddUser adds a user. Adding the first user ends setup mode.
func (a *Authority) AddUser(account Account) error {
	return a.Edit(func(e *Edit) error {
		added, err := e.Add(account.Name)
		if err == nil {
			*added = account
		}
		return err
	})
}

// UpdateUser changes a user. A different PasswordHash logs the user out.
func (a *Authority) UpdateUser(name string, change func(*Account) error) error {
	return a.Edit(func(e *Edit) error {
		account, err := e.Account(name)
		if err != nil {
			return err
		}
		return change(account)
	})
}

// DeleteUser deletes a user and logs it out.
func (a *Authority) DeleteUser(name string) error {
	return a.Edit(func(e *Edit) error { return e.Delete(name) })
}

// DropVHost removes all rights in a virtual host that is being deleted, so that
// a later one of that name starts with none.
func (a *Authority) DropVHost(vhost string) error {
	return a.Edit(func(e *Edit) error {
		for name, role := range e.roles {
			role.Rights = role.clone()
			if role.dropVHost(vhost) {
				e.roles[name], e.changedRoles[name] = role, true
			}
		}
		for _, u := range a.byID {
			d := e.ensureDraft(u.name)
			hadRights := d.dropVHost(vhost)
			hadTopicPermissions := d.DeleteTopicPermissions(vhost)
			hadRules := deleteMatching(&d.vhostsWithRules, func(name string) bool { return name == vhost })
			if !hadRights && !hadTopicPermissions && !hadRules {
				delete(e.drafts, u.name)
			}
		}
		return nil
	})
}

func (e *Edit) ensureDraft(name string) *draft {
	d, ok := e.drafts[name]
	if u := e.authority.byName[name]; !ok && u != nil {
		d = &draft{Account: u.Account(), user: u, vhostsWithRules: slices.Clone(u.profile.Load().VHostsWithRules)}
		e.drafts[name] = d
	}
	return d
}

// Account returns the mutable account of an existing user.
func (e *Edit) Account(name string) (*Account, error) {
	d := e.ensureDraft(name)
	if d == nil {
		return nil, fmt.Errorf("user %q %w", name, ErrNotFound)
	}
	return &d.Account, nil
}

// Add creates a user without a password or rights, and returns its mutable
// account.
func (e *Edit) Add(name string) (*Account, error) {
	if e.ensureDraft(name) != nil {
		return nil, fmt.Errorf("user %q %w", name, ErrExists)
	}
	return e.Put(name)
}

// Put returns the mutable account of a user, and creates the user if necessary.
func (e *Edit) Put(name string) (*Account, error) {
	if err := checkName("user", name); err != nil {
		return nil, err
	}
	if e.ensureDraft(name) == nil {
		e.drafts[name] = &draft{Account: Account{Name: name}}
	}
	return e.Account(name)
}

// Delete deletes a user.
func (e *Edit) Delete(name string) error {
	if _, err := e.Account(name); err != nil {
		return err
	}
	if u := e.drafts[name].user; u != nil {
		e.deleted = append(e.deleted, u)
	}
	e.drafts[name] = nil
	return nil
}

// Role returns a copy of a role, for SetRole.
func (e *Edit) Role(name string) (Role, error) {
	role, ok := e.roles[name]
	if !ok {
		return Role{Name: name}, fmt.Errorf("role %q %w", name, ErrNotFound)
	}
	return Role{name, role.clone()}, nil
}

// SetRole adds or replaces a role.
func (e *Edit) SetRole(role Role) error {
	if err := checkName("role", role.Name); err != nil {
		return err
	}
	role.Rights = role.normalize()
	if _, err := compileProfile(grants{Rights: role.Rights}, "", nil); err != nil {
		return fmt.Errorf("role %q: %w", role.Name, err)
	}
	e.roles[role.Name], e.changedRoles[role.Name] = role, true
	return nil
}

// DeleteRole deletes a role. The edit fails if a user still has the role, since
// removing its deny rules would widen that user's rights.
func (e *Edit) DeleteRole(name string) error {
	if _, err := e.Role(name); err != nil {
		return err
	}
	if _, ok := newBuiltInRoles()[name]; ok {
		return fmt.Errorf("role %q is built in", name)
	}
	delete(e.roles, name)
	e.changedRoles[name] = true
	return nil
}

func newEdit(a *Authority) *Edit {
	return &Edit{authority: a, drafts: map[string]*draft{}, roles: maps.Clone(a.roles), changedRoles: map[string]bool{}}
}

func checkName(kind, name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a %s name is 1 to %d bytes of UTF-8 without control characters, and the given one has %d bytes", kind, maxNameBytes, len(name))
	}
	return nil
}
