package auth

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestEditsSurviveCrash(t *testing.T) {
	f := newFixture(t, Options{})
	f.setRole("r", newAllowRule("a/%u"), newDenyRule("a/b"))
	f.setRole("gone")
	must.NoError(t, f.Edit(func(e *Edit) error { return e.DeleteRole("gone") }))
	f.addUser("u", "r")
	f.updateUser("u", func(c *Account) {
		c.Tags, c.Rules = []string{TagMonitoring}, []Rule{{Access: Read, Filter: "own"}}
		c.SetPermission(Permission{"v", "old", "old", "old"})
		c.SetPermission(Permission{"v", "^q", "", ".*"})
		c.SetTopicPermission(TopicPermission{"v", "x", "^{username}", ".*"})
	})
	account, roles := f.User("u").Account(), f.Roles()
	f.restart()
	u := f.expectLogin(newCredentials("u", password, firstAddress), nil).User
	if !reflect.DeepEqual(u.Account(), account) || !reflect.DeepEqual(f.Roles(), roles) {
		t.Errorf("%+v, %+v", u.Account(), f.Roles())
	}
	if !u.MayAccessTopic(Write, "/", "", "a/u") || !u.MayAccessTopic(Read, "/", "", "own") || u.MayAccessResource(Write, "v", "old") || u.MayRoute(Write, "v", "x", "w") {
		t.Error("the rights came back differently")
	}
}

func TestRevocationIsImmediate(t *testing.T) {
	f := newFixture(t, Options{})
	u := f.addUser("u", RoleDevice)
	expect := func(expected bool) {
		t.Helper()
		if u.MayAccessTopic(Read, "/", "", "devices/u/x") != expected || u.MayRoute(Read, "/", TopicExchange, "devices.u.x") != expected {
			t.Errorf("access is not %v", expected)
		}
	}
	expect(true)
	f.setRole(RoleDevice, newAllowRule("elsewhere"))
	expect(false)
	f.updateUser("u", func(c *Account) {
		c.Rules = []Rule{newAllowRule("#")}
		c.SetPermission(Permission{"/", ".*", ".*", ".*"})
	})
	expect(true)
	f.updateUser("u", func(c *Account) { c.Roles, c.Rules = nil, nil })
	expect(false) // the permission on amq.topic does not take over
	f.updateUser("u", func(c *Account) { c.Roles = []string{RoleBackend} })
	expect(true)
	must.NoError(t, f.DeleteUser("u"))
	expect(false)
	if len(f.profiles) > 0 {
		t.Errorf("%d profiles outlive their users", len(f.profiles))
	}
}

func TestDropVHost(t *testing.T) {
	f := newFixture(t, Options{})
	f.setRole("r", Rule{"v", false, Read, "#"}, newAllowRule("kept"))
	u := f.addUser("u", "r")
	f.updateUser("u", func(c *Account) {
		c.SetPermission(Permission{"v", ".*", ".*", ".*"})
		c.SetTopicPermission(TopicPermission{"v", TopicExchange, "", ""})
	})
	must.NoError(t, f.DropVHost("v"))
	if u.MayAccessVHost("v") || !u.MayAccessTopic(Read, "/", "", "kept") {
		t.Errorf("%+v", u.Account())
	}
	f.updateUser("u", func(c *Account) { c.SetPermission(Permission{"v", ".*", ".*", ".*"}) })
	if !u.MayAccessTopic(Write, "v", "", "a") {
		t.Error("the old virtual host limits the new")
	}
}

func TestInvalidEditChangesNothing(t *testing.T) {
	f := newFixture(t, Options{})
	f.setRole("r", newDenyRule("x"))
	before := f.addUser("u", "r").Account()
	for expected, change := range map[string]func(*Edit, *Account) error{
		"exists already":     func(e *Edit, _ *Account) error { _, err := e.Add("u"); return err },
		"control characters": func(e *Edit, _ *Account) error { _, err := e.Add("a\nb"); return err },
		`"nobody" does not`:  func(e *Edit, _ *Account) error { return e.Delete("nobody") },
		`still has role "r"`: func(e *Edit, _ *Account) error { return e.DeleteRole("r") },
		"built in":           func(e *Edit, _ *Account) error { return e.DeleteRole(RoleDevice) },
		"level by itself": func(e *Edit, _ *Account) error {
			return e.SetRole(Role{"r", Rights{Rules: []Rule{newAllowRule("a+")}}})
		},
		`role "x" does not`: func(_ *Edit, c *Account) error { c.Roles[0] = "x"; return nil },
		"renamed":           func(_ *Edit, c *Account) error { c.Name = "v"; return nil },
		"not hashed":        func(_ *Edit, c *Account) error { c.PasswordHash = "plain"; return nil },
		"its access":        func(_ *Edit, c *Account) error { c.Rules = []Rule{{Filter: "a"}}; return nil },
		"read permission":   func(_ *Edit, c *Account) error { c.SetPermission(Permission{Read: "^(?!amq)"}); return nil },
		"can follow only": func(_ *Edit, c *Account) error {
			c.SetTopicPermission(TopicPermission{Read: "a|{client_id}"})
			return nil
		},
		"the caller's reason": func(*Edit, *Account) error { return errors.New("the caller's reason") },
	} {
		err := f.Edit(func(e *Edit) error {
			must.Get(e.Add("new"))
			return change(e, must.Get(e.Account("u")))
		})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v, expected %s", err, expected)
		}
		if len(f.Users()) != 1 || !reflect.DeepEqual(f.User("u").Account(), before) {
			t.Fatalf("%s: something changed", expected)
		}
	}
}

func TestLostRecordsFailClosed(t *testing.T) {
	f := newFixture(t, Options{})
	f.setRole("limits", newDenyRule("secret"))
	f.addUser("u", RoleBackend, "limits")
	f.addUser("whole", RoleBackend)
	f.store.Set(makeUserKey(f.addUser("torn").ID()), []byte{9})
	must.NoError(t, f.store.Sync(f.store.Delete(makeRoleKey("limits"))))
	f.restart()
	if f.User("u").MayAccessVHost("/") || f.User("torn") != nil || !f.User("whole").MayAccessVHost("/") {
		t.Error("damage gave rights, or took another user's")
	}
	must.NoError(t, f.DropVHost("unrelated"))
	f.setRole("limits")
	if !f.User("u").MayAccessVHost("/") {
		t.Error("restoring the role did not restore its user")
	}
}
