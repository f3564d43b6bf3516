package management

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
)

func (c *requestContext) listRoles() error {
	return sendList(c, c.Users.Roles(), func(r auth.Role) string { return r.Name })
}

func (c *requestContext) getRole() error {
	for _, role := range c.Users.Roles() {
		if role.Name == c.params["role"] {
			return c.sendJSON(role)
		}
	}
	return newNoSuchObjectError("role", c.params["role"])
}

func (c *requestContext) putRole() error {
	role, created := auth.Role{Name: c.params["role"]}, false
	if err := c.readJSON(&role.Rights); err != nil {
		return err
	}
	err := c.Users.Edit(func(e *auth.Edit) error {
		_, err := e.Role(role.Name)
		created = err != nil
		if !created && c.isCreateOnly() {
			return fmt.Errorf("role %q %w", role.Name, auth.ErrExists)
		}
		return e.SetRole(role)
	})
	return c.respondAfterSync(created, 0, err)
}

func (c *requestContext) deleteRole() error {
	name := c.params["role"]
	for _, u := range c.Users.Users() {
		if slices.Contains(u.Account().Roles, name) {
			return fmt.Errorf("user %q still has the role %q: revoke it first", u.Name(), name)
		}
	}
	return c.respondNoContent(0, c.Users.Edit(func(e *auth.Edit) error { return e.DeleteRole(name) }))
}

func (c *requestContext) grantRole() error {
	return c.respondNoContent(0, c.Users.UpdateUser(c.params["user"], func(account *auth.Account) error {
		account.Roles = append(account.Roles, c.params["role"])
		return nil
	}))
}

func (c *requestContext) revokeRole() error {
	return c.respondNoContent(0, c.Users.UpdateUser(c.params["user"], func(account *auth.Account) error {
		i := slices.Index(account.Roles, c.params["role"])
		if i < 0 {
			return newNotFoundError(fmt.Sprintf("user %q does not have the role %q", account.Name, c.params["role"]))
		}
		account.Roles = slices.Delete(account.Roles, i, i+1)
		return nil
	}))
}

// editRights applies change to the rights of the user or role in the path.
func (c *requestContext) editRights(change func(*auth.Rights) error) error {
	name, isRole := c.params["role"]
	if !isRole {
		return c.Users.UpdateUser(c.params["user"], func(account *auth.Account) error { return change(&account.Rights) })
	}
	return c.Users.Edit(func(e *auth.Edit) error {
		role, err := e.Role(name)
		if err == nil {
			err = change(&role.Rights)
		}
		if err != nil {
			return err
		}
		return e.SetRole(role)
	})
}

func (c *requestContext) addRule() error {
	rule := auth.Rule{Access: auth.ReadWrite}
	if err := c.readJSON(&rule); err != nil {
		return err
	}
	if err := c.selectVHost(cmp.Or(rule.VHost, broker.DefaultVHost)); err != nil {
		return err
	}
	return c.respondAfterSync(true, 0, c.editRights(func(rights *auth.Rights) error {
		rights.Rules = append(rights.Rules, rule)
		return nil
	}))
}

// deleteRules deletes the rules that match the filter, vhost, deny and access parameters.
func (c *requestContext) deleteRules() error {
	filter := c.query.Get("filter")
	vhostName := cmp.Or(c.query.Get("vhost"), broker.DefaultVHost)
	deny := c.getBoolParam("deny")
	var access auth.Access
	if c.query.Has("access") {
		if err := access.UnmarshalText([]byte(c.query.Get("access"))); err != nil {
			return err
		}
	}
	if filter == "" {
		return errors.New("the ?filter= parameter is required: the topic filter of the rule")
	}
	return c.respondNoContent(0, c.editRights(func(rights *auth.Rights) error {
		previousCount := len(rights.Rules)
		rights.Rules = slices.DeleteFunc(rights.Rules, func(r auth.Rule) bool {
			return r.Filter == filter && r.VHost == vhostName && r.Deny == deny && (access == 0 || r.Access == access)
		})
		if len(rights.Rules) == previousCount {
			return newNoSuchObjectError(map[bool]string{false: "an allow rule for", true: "a deny rule for"}[deny], filter)
		}
		return nil
	}))
}
