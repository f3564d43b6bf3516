package auth

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// RabbitMQ's documentation gives this hash of the password, which is quick.
const (
	password = "test12"
	fastHash = "$" + schemeRabbitSHA256 + "$kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
)

var (
	firstAddress  = netip.MustParseAddr("192.0.2.1")
	secondAddress = netip.MustParseAddr("192.0.2.2")
)

// fixture is an authority on a store of its own.
type fixture struct {
	*Authority
	t       testing.TB
	options Options
	log     bytes.Buffer
	stop    func()
}

func newFixture(t testing.TB, o Options) *fixture {
	f := &fixture{t: t, options: o}
	f.options.Dir, f.options.Monitor = t.TempDir(), monitor.New(zerolog.New(zerolog.SyncWriter(&f.log)))
	f.start()
	t.Cleanup(func() { f.stop() })
	return f
}

func (f *fixture) start() {
	f.options.Store = must.Get(store.Open(store.Options{Dir: f.options.Dir}))
	f.Authority = must.Get(Open(f.options))
	f.stop = sync.OnceFunc(func() {
		f.Close()
		must.NoError(f.t, f.store.Abandon()) // so only what was synced is kept
	})
}

func (f *fixture) restart() {
	f.stop()
	f.start()
}

func (f *fixture) addUser(name string, roles ...string) *User {
	f.t.Helper()
	must.NoError(f.t, f.AddUser(Account{Name: name, PasswordHash: fastHash, Roles: roles}))
	return f.User(name)
}

func (f *fixture) updateUser(name string, change func(*Account)) {
	f.t.Helper()
	must.NoError(f.t, f.UpdateUser(name, func(c *Account) error { change(c); return nil }))
}

func (f *fixture) setRole(name string, rules ...Rule) {
	f.t.Helper()
	must.NoError(f.t, f.Edit(func(e *Edit) error { return e.SetRole(Role{name, Rights{Rules: rules}}) }))
}

func (f *fixture) expectLogin(c Credentials, expected error) Grant {
	f.t.Helper()
	grant, err := f.LoginAndWait(context.Background(), c)
	if !errors.Is(err, expected) || err != nil && grant.User != nil {
		f.t.Fatalf("login of %q: %v, expected %v", c.User, err, expected)
	}
	return grant
}

func newCredentials(user, password string, from netip.Addr) Credentials {
	return Credentials{User: user, Password: []byte(password), Address: from}
}

func newAllowRule(filter string) Rule { return Rule{DefaultVHost, false, ReadWrite, filter} }
func newDenyRule(filter string) Rule  { return Rule{DefaultVHost, true, ReadWrite, filter} }

// newUserWithGrants compiles a user without a store.
func newUserWithGrants(name string, g grants) *User {
	u := newUser(2, name)
	u.profile.Store(must.Get(compileProfile(g, name, newBuiltInRoles())))
	return u
}

func newUserWithRules(name string, rules ...Rule) *User {
	return newUserWithGrants(name, grants{Rights: Rights{Rules: rules}})
}

func TestWatchReportsLogoutAndRightsChange(t *testing.T) {
	f := newFixture(t, Options{})
	u, other := f.addUser("u", RoleDevice), f.addUser("other")
	var seen Changes
	f.Watch(func(c Changes) { seen = Changes{u: c[u], other: c[other]} })
	expect := func(expected Change, edit func()) {
		t.Helper()
		grant := f.expectLogin(newCredentials("u", password, firstAddress), nil)
		seen = nil
		edit()
		if seen[u] != expected || seen[other] != 0 || grant.Valid() != (expected != LoggedOut) {
			t.Errorf("saw %v, expected %v; the login is valid: %v", seen, expected, grant.Valid())
		}
	}
	expect(0, func() { f.updateUser("u", func(*Account) {}) })
	expect(RightsChanged, func() { f.setRole(RoleDevice, newAllowRule("x")) })
	expect(RightsChanged, func() { f.updateUser("u", func(c *Account) { c.Roles = nil }) })
	expect(LoggedOut, func() { f.updateUser("u", func(c *Account) { c.PasswordHash = must.Get(HashPassword(password)) }) })
	expect(LoggedOut, func() { must.NoError(t, f.DeleteUser("u")) })
}

func TestSessionBelongsToItsUser(t *testing.T) {
	f := newFixture(t, Options{})
	first, other := f.addUser("u", RoleBackend), f.addUser("other", RoleBackend)
	if first.Claim(first) != ClaimResume || other.Claim(first) != ClaimRefused || other.Claim(f.UserByID(SetupID)) != ClaimResume {
		t.Error("wrong claim among living users")
	}
	must.NoError(t, f.DeleteUser("u"))
	f.restart()
	second, stored := f.addUser("u", RoleBackend), f.UserByID(first.ID())
	if second.ID() == first.ID() || second.Claim(stored) != ClaimReplace || stored.MayAccessVHost("/") || f.UserByID(NobodyID).MayAccessVHost("/") {
		t.Error("a namesake inherits, or a deleted user has rights")
	}
	if f.UserByID(other.ID()) != f.User("other") || f.UserByID(second.ID()) != second {
		t.Error("an id does not find its user")
	}
}
