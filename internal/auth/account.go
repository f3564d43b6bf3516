package auth

import (
	"cmp"
	"maps"
	"slices"
)

// Account is a copy of a user's credentials, tags, roles and rights.
type Account struct {
	Name string `json:"name"`
	// PasswordHash comes from HashPassword or HashFromRabbitMQ. Without one the
	// user logs in only by certificate or token, or as a listener's anonymous user.
	PasswordHash string `json:"-"`
	// CertificateLogin is nil to leave it as it is. A new user then gets it if it
	// has no password and no user of that name was ever deleted.
	CertificateLogin *CertificateLogin `json:"-"`
	Tags             []string          `json:"tags"`
	Roles            []string          `json:"roles"`
	Rights
	TopicPermissions []TopicPermission `json:"topic_permissions,omitempty"`
}

// Check validates Name and PasswordHash. Every edit does so too.
func (c *Account) Check() error {
	err := checkName("user", c.Name)
	if err == nil && c.PasswordHash != "" {
		_, err = parseHash(c.PasswordHash)
	}
	return err
}

// Role is a named set of rights that users share.
type Role struct {
	Name string `json:"name"`
	Rights
}

// The built-in roles, for DefaultVHost. They can be redefined but not deleted.
const (
	// RoleDevice reads and writes devices/%u/#.
	RoleDevice = "device"
	// RoleBackend uses every topic, queue and exchange.
	RoleBackend = "backend"
)

func newBuiltInRoles() map[string]Role {
	allow := func(filter string) Rule { return Rule{VHost: DefaultVHost, Access: ReadWrite, Filter: filter} }
	return map[string]Role{
		RoleDevice: {RoleDevice, Rights{Rules: []Rule{allow("devices/%u/#")}}},
		RoleBackend: {RoleBackend, Rights{
			Permissions: []Permission{{DefaultVHost, ".*", ".*", ".*"}},
			Rules:       []Rule{allow("#"), allow(DollarTopics)},
		}},
	}
}

// Account returns a copy of the user's current settings.
func (u *User) Account() Account {
	g := &u.profile.Load().grants
	hash, _ := u.loadPasswordHash()
	login := *u.certificateLogin.Load()
	login.Fingerprints = slices.Clone(login.Fingerprints)
	return Account{u.name, hash, &login, slices.Clone(g.Tags), slices.Clone(g.Roles), g.clone(), slices.Clone(g.TopicPermissions)}
}

// Users returns all users, sorted by name.
func (a *Authority) Users() []*User {
	a.mu.RLock()
	users := slices.Clone(a.byID)
	a.mu.RUnlock()
	slices.SortFunc(users, func(x, y *User) int { return cmp.Compare(x.name, y.name) })
	return users
}

// Roles returns copies of all roles, sorted by name.
func (a *Authority) Roles() []Role {
	a.mu.RLock()
	defer a.mu.RUnlock()
	var roles []Role
	for _, name := range slices.Sorted(maps.Keys(a.roles)) {
		roles = append(roles, Role{name, a.roles[name].clone()})
	}
	return roles
}

// SetPermission adds p, and replaces any permission for the same virtual host.
func (r *Rights) SetPermission(p Permission) {
	r.DeletePermission(p.VHost)
	r.Permissions = append(r.Permissions, p)
}

// DeletePermission removes the permission for vhost, and reports whether there was
// one.
func (r *Rights) DeletePermission(vhost string) bool {
	return deleteMatching(&r.Permissions, func(p Permission) bool { return p.VHost == vhost })
}

// SetTopicPermission adds p, and replaces any topic permission for the same
// exchange.
func (c *Account) SetTopicPermission(p TopicPermission) {
	deleteMatching(&c.TopicPermissions, func(existing TopicPermission) bool {
		return existing.VHost == p.VHost && existing.Exchange == p.Exchange
	})
	c.TopicPermissions = append(c.TopicPermissions, p)
}

// DeleteTopicPermissions removes the topic permissions for vhost, and reports
// whether there were any.
func (c *Account) DeleteTopicPermissions(vhost string) bool {
	return deleteMatching(&c.TopicPermissions, func(p TopicPermission) bool { return p.VHost == vhost })
}

func (r *Rights) dropVHost(vhost string) bool {
	hadRules := deleteMatching(&r.Rules, func(rule Rule) bool { return rule.withDefaultVHost().VHost == vhost })
	return r.DeletePermission(vhost) || hadRules
}

func (r Rule) withDefaultVHost() Rule {
	r.VHost = cmp.Or(r.VHost, DefaultVHost)
	return r
}

// normalize returns a copy in which each rule has a virtual host and no rule is
// duplicated.
func (r Rights) normalize() Rights {
	r = r.clone()
	for i, rule := range r.Rules {
		r.Rules[i] = rule.withDefaultVHost()
	}
	r.Rules = removeDuplicates(r.Rules)
	return r
}

func removeDuplicates[T comparable](list []T) (unique []T) {
	seen := map[T]bool{}
	for _, item := range list {
		if !seen[item] {
			seen[item], unique = true, append(unique, item)
		}
	}
	return unique
}

func deleteMatching[T any](list *[]T, isMatch func(T) bool) bool {
	before := len(*list)
	*list = slices.DeleteFunc(*list, isMatch)
	return len(*list) < before
}
