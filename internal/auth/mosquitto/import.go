// Package mosquitto imports Mosquitto's password and ACL files, so that devices
// keep their credentials.
package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/auth"
)

// Files is the input of Import. One of Passwords and ACL may be empty.
type Files struct {
	Passwords []byte `json:"passwords"`
	ACL       []byte `json:"acl"`
	// AnonymousUser gets the topic lines that precede the first user line. The
	// default is "anonymous".
	AnonymousUser string `json:"anonymous_user"`
	// Roles are given to each named user too.
	Roles []string `json:"roles"`
}

// PatternRole is the role that holds the ACL file's pattern lines.
const PatternRole = "mosquitto"

// Report says what an import did.
type Report struct {
	Added   int `json:"added"`
	Updated int `json:"updated"`
	// Notes tell the operator what is left to do, or differs from Mosquitto.
	Notes []string `json:"notes"`
}

// Import atomically adds or updates the users that the files name. An ACL file
// replaces their own rules in the default virtual host, so importing a changed
// file also removes rights.
func Import(a *auth.Authority, files Files) (Report, error) {
	p, err := parseFiles(files)
	if err != nil {
		return Report{}, err
	}
	im := importer{parsedFiles: p, files: files}
	if err := a.Edit(im.applyEdit); err != nil {
		return Report{}, err
	}
	return im.report, nil
}

type importer struct {
	*parsedFiles
	files  Files
	report Report
}

func (im *importer) applyEdit(e *auth.Edit) error {
	roles := slices.Clone(im.files.Roles)
	if _, err := e.Role(PatternRole); len(im.patterns) > 0 || err == nil && len(im.files.ACL) > 0 {
		roles = append(roles, PatternRole)
		if err := e.SetRole(auth.Role{Name: PatternRole, Rights: auth.Rights{Rules: im.patterns}}); err != nil {
			return err
		}
	}
	var noPassword, noRights, invalidNames []string
	byUser := slices.ContainsFunc(im.patterns, hasUserName)
	for _, u := range im.users {
		account, err := im.putUser(e, u)
		if err != nil {
			return err
		}
		account.Roles = append(account.Roles, roles...)
		if account.PasswordHash == "" {
			noPassword = append(noPassword, u.name)
		}
		if len(account.Roles)+len(account.Rules)+len(account.Permissions)+len(account.Tags) == 0 {
			noRights = append(noRights, u.name)
		}
		if byUser && !auth.IsValidPlaceholderValue(u.name) {
			invalidNames = append(invalidNames, u.name)
		}
	}
	im.addNote("these users have no password, and can log in only by certificate or token", noPassword)
	im.addNote("these users may do nothing until they are given a role or a rule", noRights)
	im.addNote("patterns with %u allow these users nothing, as their names hold one of # + * /", invalidNames)
	return im.putAnonymous(e)
}

func (im *importer) putUser(e *auth.Edit, u *parsedUser) (*auth.Account, error) {
	account, err := e.Add(u.name)
	if errors.Is(err, auth.ErrExists) {
		im.report.Updated++
		account, err = e.Account(u.name)
	} else {
		im.report.Added++
	}
	if err != nil {
		return nil, err
	}
	account.PasswordHash = cmp.Or(u.hash, account.PasswordHash)
	if len(im.files.ACL) > 0 {
		account.Rules = slices.DeleteFunc(account.Rules, func(r auth.Rule) bool { return r.VHost == auth.DefaultVHost })
		account.Rules = append(account.Rules, u.rules...)
	}
	return account, nil
}

// putAnonymous leaves out the patterns with %u, as Mosquitto does for a client
// without a name.
func (im *importer) putAnonymous(e *auth.Edit) error {
	if len(im.anonymous) == 0 {
		return nil
	}
	name := cmp.Or(im.files.AnonymousUser, "anonymous")
	if im.byName[name] != nil {
		return fmt.Errorf("the files have a user %q: choose another name for the anonymous user", name)
	}
	rules := slices.Concat(im.anonymous, slices.DeleteFunc(slices.Clone(im.patterns), hasUserName))
	im.addNote("the rules for anonymous clients apply once a listener has this anonymous user", []string{name})
	_, err := im.putUser(e, &parsedUser{name: name, rules: rules})
	return err
}

func hasUserName(r auth.Rule) bool {
	return strings.Contains(strings.ReplaceAll(r.Filter, "%%", ""), "%u")
}

func (im *importer) addNote(text string, names []string) {
	const maxNames = 5
	if len(names) == 0 {
		return
	}
	text += ": " + strings.Join(names[:min(len(names), maxNames)], ", ")
	if len(names) > maxNames {
		text += fmt.Sprintf(" and %d more", len(names)-maxNames)
	}
	im.report.Notes = append(im.report.Notes, text)
}
