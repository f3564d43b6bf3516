package management

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/auth/mosquitto"
	"github.com/wrenmq/wrenmq/server/management/api"
)

func describeUser(u *auth.User) api.User {
	account := u.Account()
	algorithm, hash := auth.HashToRabbitMQ(account.PasswordHash)
	return api.User{
		Name: account.Name, PasswordHash: hash, HashingAlgorithm: algorithm,
		Tags: account.Tags, Roles: account.Roles, Rules: emptyIfNil(account.Rules), Ruled: u.VHostsWithRules(),
		CertificateLogin: account.CertificateLogin.Enabled, CertificateFingerprints: emptyIfNil(account.CertificateLogin.Fingerprints),
	}
}

// getPasswordHash returns "" for a nil user.
func getPasswordHash(user *auth.User) string {
	if user == nil {
		return ""
	}
	return user.Account().PasswordHash
}

// hashPassword converts Password or a RabbitMQ PasswordHash into a PasswordHash in
// WrenMQ's format. It is slow, so call it outside auth's edit. An unchanged password
// keeps currentHash, so the user's connections stay open.
func hashPassword(change *api.UserChange, currentHash string) (err error) {
	var hash string
	switch {
	case change.Password != nil && (*change.Password != "" || change.PasswordHash == nil):
		if change.PasswordHash != nil && *change.PasswordHash != "" {
			return errors.New("password and password_hash are mutually exclusive")
		}
		if current := (auth.Account{PasswordHash: currentHash}); current.HasPassword(*change.Password) {
			hash = currentHash
			break
		}
		hash, err = auth.HashPassword(*change.Password)
	case change.PasswordHash != nil:
		hash, err = auth.HashFromRabbitMQ(change.HashingAlgorithm, *change.PasswordHash)
	default:
		return nil
	}
	change.PasswordHash = &hash
	return err
}

// applyUserChange copies the non-nil fields of change to account. Call hashPassword first.
func applyUserChange(change *api.UserChange, account *auth.Account) {
	if change.PasswordHash != nil {
		account.PasswordHash = *change.PasswordHash
	}
	if change.Tags != nil {
		account.Tags = *change.Tags
	}
	if change.Roles != nil {
		account.Roles = *change.Roles
	}
	if change.Rules != nil {
		account.Rules = *change.Rules
	}
	if change.CertificateLogin == nil && change.CertificateFingerprints == nil {
		return
	}
	login := *cmp.Or(account.CertificateLogin, new(auth.CertificateLogin))
	if change.CertificateFingerprints != nil {
		// Removing the last fingerprint must not admit every certificate.
		login.Enabled = len(*change.CertificateFingerprints) > 0 || login.Enabled && login.Fingerprints == nil
		login.Fingerprints = *change.CertificateFingerprints
	}
	if change.CertificateLogin != nil {
		login.Enabled = *change.CertificateLogin
	}
	account.CertificateLogin = &login
}

func (c *requestContext) sendUsers(users []*auth.User) error {
	describe := func(u *auth.User) any { return describeUser(u) }
	return listSource[*auth.User]{rows: slices.Values(users), getName: (*auth.User).Name, describe: describe}.send(c)
}

func (c *requestContext) listUsers() error { return c.sendUsers(c.Users.Users()) }

func (c *requestContext) listUsersWithoutRights() error {
	vhosts := c.Broker.ListVHosts()
	return c.sendUsers(slices.DeleteFunc(c.Users.Users(), func(u *auth.User) bool {
		for _, v := range vhosts {
			if u.MayAccessVHost(v.Name()) {
				return true
			}
		}
		return false
	}))
}

func (c *requestContext) findUser() (*auth.User, error) {
	if u := c.Users.User(c.params["user"]); u != nil {
		return u, nil
	}
	return nil, newNoSuchObjectError("user", c.params["user"])
}

func (c *requestContext) getUser() error {
	u, err := c.findUser()
	if err != nil {
		return err
	}
	return c.sendJSON(describeUser(u))
}

// putUser serves PUT and PATCH. As in RabbitMQ, PUT clears an omitted password and
// omitted tags. PATCH keeps every omitted field.
func (c *requestContext) putUser() error {
	var change api.UserChange
	if err := c.readJSON(&change); err != nil {
		return err
	}
	name, openAccount := c.params["user"], (*auth.Edit).Account
	current := c.Users.User(name)
	if err := hashPassword(&change, getPasswordHash(current)); err != nil {
		return err
	}
	if c.r.Method == http.MethodPut {
		change.PasswordHash, change.Tags = cmp.Or(change.PasswordHash, new(string)), cmp.Or(change.Tags, new(api.Names))
		openAccount = (*auth.Edit).Put
		if c.isCreateOnly() {
			openAccount = (*auth.Edit).Add
		}
	}
	return c.respondAfterSync(current == nil, 0, c.Users.Edit(func(e *auth.Edit) error {
		account, err := openAccount(e, name)
		if err == nil {
			applyUserChange(&change, account)
		}
		return err
	}))
}

func (c *requestContext) isCreateOnly() bool { return c.r.Header.Get("If-None-Match") == "*" }

func (c *requestContext) deleteUser() error {
	return c.respondNoContent(0, c.Users.DeleteUser(c.params["user"]))
}

func (c *requestContext) deleteUsers() error {
	var body struct {
		Users []string `json:"users"`
	}
	if err := c.readJSON(&body); err != nil {
		return err
	}
	return c.respondNoContent(0, c.Users.Edit(func(e *auth.Edit) error {
		for _, name := range body.Users {
			if err := e.Delete(name); err != nil && !errors.Is(err, auth.ErrNotFound) {
				return err
			}
		}
		return nil
	}))
}

func (c *requestContext) importMosquitto() error {
	var files mosquitto.Files
	if err := c.readJSONWithLimit(maxImportBytes, &files); err != nil {
		return err
	}
	report, err := mosquitto.Import(c.Users, files)
	if err != nil {
		return err
	}
	report.Notes = emptyIfNil(report.Notes)
	return c.sendJSON(report)
}
