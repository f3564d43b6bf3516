package auth

import (
	"fmt"
	"slices"
	"strings"
)

// Permission gives access to a virtual host, with RabbitMQ's regular expressions
// on the names of its queues and exchanges.
//
// Until a user has had an allow Rule in the virtual host, Write and Read on
// TopicExchange cover all topics, as they do in RabbitMQ. From then on only rules
// allow topics, so that removing the last rule never widens the user's rights.
type Permission struct {
	VHost     string `json:"vhost"`
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// TopicPermission is RabbitMQ's limit on the keys used with one topic exchange.
// Its expressions may hold {username}, {vhost} and {client_id}.
type TopicPermission struct {
	VHost    string `json:"vhost"`
	Exchange string `json:"exchange"`
	Write    string `json:"write"`
	Read     string `json:"read"`
}

// Rights are the permissions and rules of a user or a role. A user has the union
// of its own and those of its roles.
type Rights struct {
	Permissions []Permission `json:"permissions,omitempty"`
	Rules       []Rule       `json:"rules,omitempty"`
}

// grants are the stored form of a user's tags, roles and rights.
type grants struct {
	Tags  []string `json:"tags,omitempty"`
	Roles []string `json:"roles,omitempty"`
	Rights
	TopicPermissions []TopicPermission `json:"topic_permissions,omitempty"`
	// VHostsWithRules lists the virtual hosts in which the user has had an allow rule.
	VHostsWithRules []string `json:"ruled,omitempty"`
}

// profile is the compiled form of grants. It is immutable except for userCount.
// Users with equal grants share one, which keeps the checks of many devices in the
// CPU cache.
type profile struct {
	vhosts []*vhostRights
	// defaultRights apply in the virtual hosts that are not in vhosts.
	defaultRights *vhostRights
	// usesUserName and usesClientID are true if a rule contains %u and %c
	// respectively.
	usesUserName, usesClientID bool
	// relaysIdentity is User.MayRelayIdentity for every virtual host.
	relaysIdentity bool

	grants
	key       profileKey
	userCount int // guarded by Authority.editMu
}

type profileKey struct {
	grants string // as stored
	user   string // only if a topic permission depends on it
}

type vhostRights struct {
	name        string
	read, write topicRights
	// resources holds, for each Access, the expressions of which one must match.
	resources [Configure + 1][]*pattern
	exchanges map[string]keyPatterns
	// needsSessionQueue is true if mayUseSessionQueue has to check the queue's name.
	needsSessionQueue bool
	// relaysIdentity is true if RoleBackend gives a permission here.
	relaysIdentity bool
}

// keyPatterns are a compiled TopicPermission.
type keyPatterns struct{ read, write *pattern }

var (
	noRights  = new(vhostRights)
	allRights = &vhostRights{
		read: topicRights{isUnrestricted: true}, write: topicRights{isUnrestricted: true},
		resources: [Configure + 1][]*pattern{Read: {nil}, Write: {nil}, Configure: {nil}},
	}
	deletedProfile = &profile{defaultRights: noRights}
)

func (v *vhostRights) selectTopicRights(access Access) *topicRights {
	switch access {
	case Read:
		return &v.read
	case Write:
		return &v.write
	}
	return &noRights.read
}

func (v *vhostRights) mayUse(access Access, resource string) bool {
	for _, p := range v.resources[access] {
		if p == nil || p.matches(resource, "") {
			return true
		}
	}
	return false
}

func (v *vhostRights) allowsEveryResource() bool {
	return slices.Contains(v.resources[Configure], nil) && slices.Contains(v.resources[Write], nil) && slices.Contains(v.resources[Read], nil)
}

func (v *vhostRights) mayRoute(access Access, exchange, key string) bool {
	patterns := v.exchanges[exchange]
	if access == Read {
		return v != noRights && patterns.read.matches(key, "")
	}
	return v != noRights && patterns.write.matches(key, "")
}

// flattenRoles returns the union of the user's own rights and those of its roles.
func (g *grants) flattenRoles(roles map[string]Role) (Rights, error) {
	effective := g.clone()
	for _, name := range g.Roles {
		role, ok := roles[name]
		if !ok {
			return effective, fmt.Errorf("role %q %w", name, ErrNotFound)
		}
		effective.Permissions = append(effective.Permissions, role.Permissions...)
		effective.Rules = append(effective.Rules, role.Rules...)
	}
	return effective, nil
}

func (r Rights) clone() Rights { return Rights{slices.Clone(r.Permissions), slices.Clone(r.Rules)} }

func compileProfile(g grants, user string, roles map[string]Role) (*profile, error) {
	effective, err := g.flattenRoles(roles)
	if err != nil {
		return nil, err
	}
	p := &profile{grants: g, defaultRights: noRights}
	if slices.Contains(g.Tags, TagAdministrator) {
		p.defaultRights = allRights
	}
	for _, permission := range effective.Permissions {
		if err := p.ensureVHost(permission.VHost).addPermission(permission); err != nil {
			return nil, err
		}
	}
	p.relaysIdentity = slices.Contains(g.Tags, TagAdministrator) || slices.Contains(g.Tags, TagImpersonator)
	if slices.Contains(g.Roles, RoleBackend) {
		for _, permission := range roles[RoleBackend].Permissions {
			p.ensureVHost(permission.VHost).relaysIdentity = true
		}
	}
	// findRestrictable returns the rights to which a deny rule or a topic permission
	// applies. Only an administrator has access to a virtual host without an entry;
	// for any other user the restriction is discarded.
	findRestrictable := func(vhost string) *vhostRights {
		if v := p.findVHost(vhost); v != nil {
			return v
		} else if p.defaultRights == noRights {
			return new(vhostRights)
		}
		v := p.ensureVHost(vhost)
		v.resources = allRights.resources
		return v
	}
	for _, vhost := range g.VHostsWithRules {
		findRestrictable(vhost)
	}
	for _, rule := range effective.Rules {
		if !rule.Deny {
			p.ensureVHost(rule.VHost)
		}
	}
	for _, rule := range effective.Rules {
		if err := p.addRule(findRestrictable(rule.VHost), rule); err != nil {
			return nil, err
		}
	}
	for _, permission := range g.TopicPermissions {
		if err := findRestrictable(permission.VHost).addTopicPermission(permission, user); err != nil {
			return nil, err
		}
	}
	for _, v := range p.vhosts {
		hasRules := slices.Contains(g.VHostsWithRules, v.name)
		v.needsSessionQueue = !hasRules && v.read.allow == nil && !v.allowsEveryResource()
		v.read.finalize(!hasRules && v.mayUse(Read, TopicExchange), v.exchanges[TopicExchange].read)
		v.write.finalize(!hasRules && v.mayUse(Write, TopicExchange), v.exchanges[TopicExchange].write)
	}
	return p, nil
}

func (p *profile) findVHost(vhost string) *vhostRights {
	if i := slices.IndexFunc(p.vhosts, func(v *vhostRights) bool { return v.name == vhost }); i >= 0 {
		return p.vhosts[i]
	}
	return nil
}

func (p *profile) ensureVHost(vhost string) *vhostRights {
	v := p.findVHost(vhost)
	if v == nil {
		v = &vhostRights{name: vhost}
		p.vhosts = append(p.vhosts, v)
	}
	return v
}

func (v *vhostRights) addPermission(p Permission) error {
	for access, source := range map[Access]string{Configure: p.Configure, Write: p.Write, Read: p.Read} {
		compiled, err := compilePattern(source)
		if err != nil {
			return fmt.Errorf("%s permission: %w", access, err)
		}
		if compiled.matchesAll() {
			compiled = nil
		}
		v.resources[access] = append(v.resources[access], compiled)
	}
	return nil
}

func (v *vhostRights) addTopicPermission(p TopicPermission, user string) (err error) {
	var patterns keyPatterns
	if patterns.read, err = compileTopicPattern(p.Read, user, p.VHost); err != nil {
		return fmt.Errorf("read topic permission: %w", err)
	}
	if patterns.write, err = compileTopicPattern(p.Write, user, p.VHost); err != nil {
		return fmt.Errorf("write topic permission: %w", err)
	}
	if v.exchanges == nil {
		v.exchanges = map[string]keyPatterns{}
	}
	v.exchanges[p.Exchange] = patterns
	return nil
}

func (p *profile) addRule(v *vhostRights, rule Rule) error {
	f, err := rule.compile()
	if err != nil {
		return err
	}
	p.usesUserName = p.usesUserName || slices.Contains(f, token{kind: tokenUserName})
	p.usesClientID = p.usesClientID || slices.Contains(f, token{kind: tokenClientID})
	for _, access := range []Access{Read, Write} {
		if rule.Access&access == 0 {
			continue
		}
		t := v.selectTopicRights(access)
		t.hasDottedRule = t.hasDottedRule || strings.Contains(rule.Filter, ".")
		if rule.Deny {
			t.deny = append(t.deny, newMatcher(f))
		} else {
			t.allow = append(t.allow, newMatcher(f))
		}
	}
	return nil
}

func (t *topicRights) finalize(allowAll bool, regexp *pattern) {
	allows := func(text string) bool {
		expected, _ := parseFilter(text)
		return slices.ContainsFunc(t.allow, func(r matcher) bool { return slices.Equal(r.filter, expected) })
	}
	if !regexp.matchesAll() {
		t.regexp = regexp
	}
	t.allowAll = allowAll || allows("#") && allows(DollarTopics)
	t.isUnrestricted = t.allowAll && t.deny == nil && t.regexp == nil
}
