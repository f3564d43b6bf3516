package management

import (
	"errors"
	"fmt"
	"slices"

	"github.com/wrenmq/wrenmq/internal/auth"
)

// Permission is a user's own resource permission, not one from a role.
type Permission struct {
	User string `json:"user"`
	auth.Permission
}

// TopicPermission is a user's permission for the routing keys of one exchange.
type TopicPermission struct {
	User string `json:"user"`
	auth.TopicPermission
}

// findPermissions returns the permissions that match the path's user and virtual host.
// An absent path parameter matches all.
func (c *requestContext) findPermissions() (resourcePermissions []Permission, topicPermissions []TopicPermission, err error) {
	var users []*auth.User
	if _, hasParam := c.params["user"]; !hasParam {
		users = c.Users.Users()
	} else if u, err := c.findUser(); err != nil {
		return nil, nil, err
	} else {
		users = append(users, u)
	}
	matchesVHost := func(vhost string) bool { return c.vhost == nil || c.vhost.Name() == vhost }
	for _, u := range users {
		account := u.Account()
		for _, p := range account.Permissions {
			if matchesVHost(p.VHost) {
				resourcePermissions = append(resourcePermissions, Permission{account.Name, p})
			}
		}
		for _, p := range account.TopicPermissions {
			if matchesVHost(p.VHost) {
				topicPermissions = append(topicPermissions, TopicPermission{account.Name, p})
			}
		}
	}
	return resourcePermissions, topicPermissions, nil
}

func (c *requestContext) newNoPermissionError() error {
	return newNotFoundError(fmt.Sprintf("%q has no such permission in virtual host %q", c.params["user"]+c.params["role"], c.vhost.Name()))
}

func (c *requestContext) listPermissions() error {
	resourcePermissions, _, err := c.findPermissions()
	if err != nil {
		return err
	}
	return sendList(c, resourcePermissions, func(p Permission) string { return p.User })
}

func (c *requestContext) getPermission() error {
	resourcePermissions, _, _ := c.findPermissions()
	if resourcePermissions == nil {
		return c.newNoPermissionError()
	}
	return c.sendJSON(resourcePermissions[0])
}

// permissionRequest uses pointers to distinguish an omitted expression from an empty
// one, which grants nothing.
type permissionRequest struct {
	Configure *string `json:"configure"`
	Exchange  *string `json:"exchange"`
	Write     *string `json:"write"`
	Read      *string `json:"read"`
}

func (c *requestContext) putPermission() error {
	var body permissionRequest
	if err := c.readJSON(&body); err != nil {
		return err
	}
	if body.Configure == nil || body.Write == nil || body.Read == nil {
		return errors.New("a permission needs configure, write and read")
	}
	created := false
	err := c.editRights(func(rights *auth.Rights) error {
		created = !rights.DeletePermission(c.vhost.Name())
		rights.SetPermission(auth.Permission{VHost: c.vhost.Name(), Configure: *body.Configure, Write: *body.Write, Read: *body.Read})
		return nil
	})
	return c.respondAfterSync(created, 0, err)
}

func (c *requestContext) deletePermission() error {
	return c.respondNoContent(0, c.editRights(func(rights *auth.Rights) error {
		if !rights.DeletePermission(c.vhost.Name()) {
			return c.newNoPermissionError()
		}
		return nil
	}))
}

func (c *requestContext) listTopicPermissions() error {
	_, topicPermissions, err := c.findPermissions()
	if err != nil {
		return err
	}
	return sendList(c, topicPermissions, func(p TopicPermission) string { return p.User })
}

func (c *requestContext) getTopicPermissions() error {
	_, topicPermissions, _ := c.findPermissions()
	if topicPermissions == nil {
		return c.newNoPermissionError()
	}
	return c.sendJSON(topicPermissions)
}

func (c *requestContext) putTopicPermission() error {
	var body permissionRequest
	if err := c.readJSON(&body); err != nil {
		return err
	}
	if body.Exchange == nil || body.Write == nil || body.Read == nil {
		return errors.New("a topic permission needs exchange, write and read")
	}
	created := false
	err := c.Users.UpdateUser(c.params["user"], func(account *auth.Account) error {
		previousCount := len(account.TopicPermissions)
		account.SetTopicPermission(auth.TopicPermission{VHost: c.vhost.Name(), Exchange: *body.Exchange, Write: *body.Write, Read: *body.Read})
		created = len(account.TopicPermissions) > previousCount
		return nil
	})
	return c.respondAfterSync(created, 0, err)
}

func (c *requestContext) deleteTopicPermissions() error {
	exchange, hasParam := c.params["exchange"]
	return c.respondNoContent(0, c.Users.UpdateUser(c.params["user"], func(account *auth.Account) error {
		previousCount := len(account.TopicPermissions)
		account.TopicPermissions = slices.DeleteFunc(account.TopicPermissions, func(p auth.TopicPermission) bool {
			return p.VHost == c.vhost.Name() && (!hasParam || p.Exchange == exchange)
		})
		if len(account.TopicPermissions) == previousCount {
			return c.newNoPermissionError()
		}
		return nil
	}))
}
