package management

import (
	"errors"
	"fmt"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

type userDefinition struct {
	Name string `json:"name"`
	api.UserChange
	Ruled  []string  `json:"ruled"`
	Limits api.Table `json:"limits"`
}

// addUsers imports roles, users and permissions in one atomic edit. An invalid role or
// rule fails the edit, since skipping it could widen a user's rights.
func (im *importer) addUsers() error {
	var users []userDefinition
	for _, d := range im.file.Users {
		if err := im.prepareUser(&d); err != nil {
			im.recordSkipped(fmt.Sprintf("user %q", d.Name), err)
			im.skippedUsers[d.Name] = true
		} else {
			users = append(users, d)
		}
	}
	return im.Users.Edit(func(e *auth.Edit) error {
		for _, role := range im.file.Roles {
			if err := e.SetRole(role); err != nil {
				return err
			}
		}
		for _, d := range users {
			account, err := e.Put(d.Name)
			if err != nil {
				return err
			}
			applyUserChange(&d.UserChange, account)
			e.AddVHostsWithRules(d.Name, d.Ruled)
		}
		for _, p := range im.file.Permissions {
			im.importPermission(e, "permission", p.User, p.VHost, func(account *auth.Account, vhostName string) {
				im.clearInvalidExpressions("permission", p.User, auth.CheckExpression, &p.Configure, &p.Write, &p.Read)
				p.VHost = vhostName
				account.SetPermission(p.Permission)
			})
		}
		for _, p := range im.file.TopicPermissions {
			im.importPermission(e, "topic permission", p.User, p.VHost, func(account *auth.Account, vhostName string) {
				im.clearInvalidExpressions("topic permission", p.User, auth.CheckTopicExpression, &p.Write, &p.Read)
				p.VHost = vhostName
				account.SetTopicPermission(p.TopicPermission)
			})
		}
		return nil
	})
}

func (im *importer) prepareUser(d *userDefinition) error {
	account := auth.Account{Name: d.Name}
	if err := account.Check(); err != nil {
		return err
	}
	if err := hashPassword(&d.UserChange, getPasswordHash(im.Users.User(d.Name))); err != nil {
		d.PasswordHash = nil
		im.recordSkipped(fmt.Sprintf("the password of user %q", d.Name), fmt.Errorf("%w; set one with `wrenmq user passwd`", err))
	}
	applyUserChange(&d.UserChange, &account)
	if d.Name == "guest" && account.HasPassword("guest") {
		return errors.New("it has the default password, and WrenMQ does not restrict guest to loopback as RabbitMQ does")
	}
	if login := account.CertificateLogin; login != nil {
		if err := im.Users.CheckCertificateLogin(d.Name, *login); err != nil {
			d.CertificateLogin, d.CertificateFingerprints = nil, nil
			im.recordSkipped(fmt.Sprintf("the certificate login of user %q", d.Name), err)
			if im.Users.User(d.Name) == nil {
				d.CertificateLogin = new(false)
			}
		}
	}
	if len(d.Limits) > 0 {
		im.recordSkipped(fmt.Sprintf("the limits of user %q", d.Name), errors.New("WrenMQ's limits are the same for all users"))
	}
	return nil
}

func (im *importer) importPermission(e *auth.Edit, kind, user, vhostName string, set func(account *auth.Account, vhostName string)) {
	im.importEntry(kind+" of", user, vhostName, func(v *broker.VHost) error {
		account, err := e.Account(user)
		if err == nil {
			set(account, v.Name())
		} else if im.skippedUsers[user] {
			return nil
		}
		return err
	})
}

// clearInvalidExpressions empties each expression that Go's regexp rejects, such as a
// lookahead. Skipping the whole permission could remove a restriction.
func (im *importer) clearInvalidExpressions(kind, user string, check func(string) error, expressions ...*string) {
	for _, source := range expressions {
		if err := check(*source); err != nil {
			im.recordSkipped(fmt.Sprintf("the expression %q in a %s of %q", *source, kind, user), fmt.Errorf("%w; it grants nothing until it is rewritten", err))
			*source = ""
		}
	}
}
