package cli

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/auth/mosquitto"
	"github.com/wrenmq/wrenmq/server/management/api"
)

const listUsersHint = "see `wrenmq user list` and `wrenmq role list`"

// newUserSubcommand returns a command whose first argument is an existing user.
func newUserSubcommand(use, help, example string, handler func(r invocation, userPath string) error) *cobra.Command {
	return withNameCompletion(newCommand(use, help, example, func(r invocation) error {
		return addHint(handler(r, buildPath("users", r.args[0])), api.KindNotFound, listUsersHint)
	}), "users")
}

func withPasswordFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool(passwordStdinFlag, false, "read the password from standard input instead of prompting")
	cmd.Flags().Bool("no-password", false, "set no password, for a user who logs in by certificate or token")
	cmd.MarkFlagsMutuallyExclusive(passwordStdinFlag, "no-password")
	return cmd
}

func (r invocation) readPasswordChange() (change api.UserChange, err error) {
	if r.getBoolFlag("no-password") {
		return api.UserChange{PasswordHash: new("")}, nil
	}
	password, err := r.readPassword()
	return api.UserChange{Password: &password}, err
}

func newUserCommand() *cobra.Command {
	cmd := newCommandGroup("user", "Manage users and their rights.\nChanges take effect at once, also for clients that are connected.",
		"wrenmq user add alice --admin\nwrenmq user add sensor-7 --role device\nwrenmq user add ingest --role backend",
		newUserAddCommand(), newUserImportCommand(), newUserCertificateCommand(),
		withListFlags(newCommand("list", "List the users.", "wrenmq user list", func(r invocation) error {
			// The table only says whether there is a hash, and JSON leaves it out.
			request := newGetRequest("users", "columns", choose(r.getBoolFlag("json"), "name,tags,roles,rules", ""))
			return fetchAndPrintList(r, request, "There are no users: add one with `wrenmq user add`.", "USER PASSWORD TAGS ROLES RULES", func(u api.User) []any {
				return []any{u.Name, choose(u.PasswordHash != "", "yes", "no"), joinNames(u.Tags), joinNames(u.Roles), len(u.Rules)}
			})
		})),
		withJSONFlag(newUserSubcommand("show USER", "Show a user's tags, roles and rights.", "wrenmq user show sensor-7", showUser)),
		withPasswordFlags(newUserSubcommand("passwd USER", "Change a user's password, and close the user's connections.", "wrenmq user passwd alice", func(r invocation, userPath string) error {
			if err := r.fetchJSON(newGetRequest(userPath), new(any)); err != nil { // fail before the password prompt
				return err
			}
			change, err := r.readPasswordChange()
			if err != nil {
				return err
			}
			if err := r.applyChange(newRequest(http.MethodPatch, userPath, change), "%s the password of %s.", choose(r.getBoolFlag("no-password"), "Removed", "Set"), r.args[0]); err != nil {
				return err
			}
			r.warnIfNoCertificateLogin(r.args[0])
			return nil
		})),
		newUserSubcommand("delete USER", "Delete a user, and close the user's connections.", "wrenmq user delete sensor-7", func(r invocation, userPath string) error {
			return r.applyChange(newDeleteRequest(userPath), "Deleted %s.", r.args[0])
		}),
		newUserSubcommand("tag USER [TAG...]", "Replace a user's tags, which grant access to the API and the console.\nThe tags are "+joinNames(knownTags)+".",
			"wrenmq user tag bob monitoring", func(r invocation, userPath string) error {
				if err := checkTags(r.args[1:]); err != nil {
					return err
				}
				change := api.UserChange{Tags: new(api.Names(r.args[1:]))}
				return r.applyChange(newRequest(http.MethodPatch, userPath, change), "Tags of %s: %s.", r.args[0], choose(len(r.args) > 1, joinNames(r.args[1:]), "none"))
			}),
		withNameCompletion(newUserSubcommand("grant USER ROLE", "Grant a role to a user.", "wrenmq user grant sensor-7 device\nwrenmq user grant ingest backend", func(r invocation, userPath string) error {
			return r.applyChange(newRequest(http.MethodPut, buildPath(userPath+"/roles", r.args[1]), nil), "%s has the role %s.", r.args[0], r.args[1])
		}), "users", "roles"),
		withNameCompletion(newUserSubcommand("revoke USER ROLE", "Revoke a role from a user.", "wrenmq user revoke sensor-7 device", func(r invocation, userPath string) error {
			return r.applyChange(newDeleteRequest(buildPath(userPath+"/roles", r.args[1])), "%s no longer has the role %s.", r.args[0], r.args[1])
		}), "users", "roles"),
	)
	cmd.AddCommand(newRightsCommands("user", "bob")...)
	return cmd
}

var knownTags = []string{auth.TagAdministrator, auth.TagMonitoring, auth.TagPolicymaker, auth.TagManagement, auth.TagImpersonator}

// checkTags rejects typos. The API accepts any tag, as RabbitMQ's does.
func checkTags(candidates []string) error {
	for _, tag := range candidates {
		if !slices.Contains(knownTags, tag) {
			return fmt.Errorf("unknown tag %q: expected one of %s", tag, joinNames(knownTags))
		}
	}
	return nil
}

func newUserAddCommand() *cobra.Command {
	var roles, certificateFiles []string
	cmd := withPasswordFlags(newCommand("add USER", `Add a user.
A user who is no administrator and has no role can do nothing yet. The role device
reads and writes devices/USER/#, and backend uses every topic, queue and exchange.
A user without a password logs in by any certificate with that common name, unless
a user of that name was deleted: then name the new certificate with --certificate.
The first user ends setup mode.`, `wrenmq user add alice --admin
wrenmq user add sensor-7 --role device --password-stdin < password.txt
wrenmq user add sensor-8 --role device --no-password`, func(r invocation) error {
		name := r.args[0]
		if r.fetchJSON(newGetRequest(buildPath("users", name)), new(any)) == nil { // fail before the password prompt
			return fmt.Errorf("user %q exists already: change the password with `wrenmq user passwd`", name)
		}
		return r.applyAndReportSetupEnd(func() error {
			change, err := r.readPasswordChange()
			if err != nil {
				return err
			}
			change.Roles = new(api.Names(roles))
			if r.getBoolFlag("admin") {
				change.Tags = &api.Names{auth.TagAdministrator}
			}
			if certificateFiles != nil {
				fingerprints, err := r.readFingerprints(name, certificateFiles)
				if err != nil {
					return err
				}
				change.CertificateFingerprints = &fingerprints
			}
			request := apiRequest{method: http.MethodPut, path: buildPath("users", name), body: change, createOnly: true}
			noRightsNotice := choose(roles == nil && !r.getBoolFlag("admin"), ", who can do nothing until `wrenmq user grant` or `wrenmq user allow`", "")
			if err := r.applyChange(request, "Added %s%s.", name, noRightsNotice); err != nil {
				return addHint(err, api.KindNotFound, "see `wrenmq role list`")
			}
			r.warnIfNoCertificateLogin(name)
			return nil
		})
	}))
	cmd.Flags().Bool("admin", false, "make the user an administrator, with every right")
	cmd.Flags().StringSliceVar(&roles, "role", nil, "give this `role`, such as device or backend; may be repeated")
	cmd.Flags().StringArrayVar(&certificateFiles, "certificate", nil, "let only the certificate in this PEM `file` log in as the user; may be repeated")
	_ = cmd.RegisterFlagCompletionFunc("role", newNameCompleter("roles")) // the flag exists
	return cmd
}

// applyAndReportSetupEnd calls change, and prints a notice if it ended setup mode by
// adding the first user.
func (r invocation) applyAndReportSetupEnd(change func() error) error {
	var before, after api.Summary
	if err := r.fetchJSON(newGetRequest("summary"), &before); err != nil {
		return err
	}
	if err := change(); err != nil || !before.SetupMode {
		return err
	}
	if r.fetchJSON(newGetRequest("summary"), &after) == nil && !after.SetupMode {
		r.printNotice("Setup mode is over: the clients that it let in were disconnected, and each now needs a user.")
	}
	return nil
}

func showUser(r invocation, userPath string) error {
	var details struct {
		api.User
		// Hash shadows User.PasswordHash in JSON, since command output is often shared.
		Hash             string                 `json:"password_hash,omitempty"`
		HasPassword      bool                   `json:"has_password"`
		Permissions      []auth.Permission      `json:"permissions"`
		TopicPermissions []auth.TopicPermission `json:"topic_permissions"`
	}
	if err := r.fetchJSON(newGetRequest(userPath), &details.User); err != nil {
		return err
	}
	if err := errors.Join(r.fetchJSON(newGetRequest(userPath+"/permissions"), &details.Permissions), r.fetchJSON(newGetRequest(userPath+"/topic-permissions"), &details.TopicPermissions)); err != nil {
		return err
	}
	details.HasPassword = details.PasswordHash != ""
	if r.getBoolFlag("json") {
		return writeJSON(r.OutOrStdout(), details)
	}
	t := r.newTable()
	t.addRow("User", details.Name)
	t.addRow("Password", choose(details.HasPassword, "yes", "no"))
	t.addRow("Certificate", describeCertificateLogin(details.User))
	t.addRow("Tags", joinNames(details.Tags))
	for _, right := range describeRights(auth.Rights{Permissions: details.Permissions, Rules: details.Rules}) {
		t.addRow("Own right", right)
	}
	for _, p := range details.TopicPermissions {
		t.addRow("Key limit", fmt.Sprintf("write %q, read %q on %s%s", p.Write, p.Read, p.Exchange, formatVHostSuffix(p.VHost)))
	}
	for _, name := range details.Roles {
		var role auth.Role
		if err := r.fetchJSON(newGetRequest(buildPath("roles", name)), &role); err != nil {
			return err
		}
		for _, right := range describeRole(role) {
			t.addRow("Role "+name, right)
		}
	}
	return t.Flush()
}

func newUserImportCommand() *cobra.Command {
	var files mosquitto.Files
	cmd := withJSONFlag(newCommand("import", `Import Mosquitto's password file and ACL file.
Devices keep their passwords. Either all users are imported or none. For RabbitMQ's
users, see "wrenmq definitions import".`,
		"wrenmq user import --passwords /etc/mosquitto/passwd --acl /etc/mosquitto/acl\nwrenmq user import --passwords passwd --role device", func(r invocation) (err error) {
			for flag, target := range map[string]*[]byte{"passwords": &files.Passwords, "acl": &files.ACL} {
				if name := r.getStringFlag(flag); name != "" {
					if *target, err = r.readFile(name); err != nil {
						return err
					} else if len(*target) == 0 {
						return fmt.Errorf("%s is empty: omit --%s if that is intended", name, flag)
					}
				}
			}
			return r.applyAndReportSetupEnd(func() error {
				return fetchAndPrint(r, newRequest(http.MethodPost, "users/import-mosquitto", files), func(_ table, report mosquitto.Report) {
					r.printResult("Users added: %s. Updated: %s.", formatCount(report.Added), formatCount(report.Updated))
					for _, note := range report.Notes {
						r.printResult("Note: %s", note)
					}
				})
			})
		}))
	flags := cmd.Flags()
	flags.String("passwords", "", "Mosquitto's password `file`")
	flags.String("acl", "", "Mosquitto's ACL `file`, which replaces the rules of the users in it")
	flags.StringSliceVar(&files.Roles, "role", nil, "give each user this `role` too")
	flags.StringVar(&files.AnonymousUser, "anonymous-user", "anonymous", "`user` who gets the ACL's lines for anonymous clients")
	cmd.MarkFlagsOneRequired("passwords", "acl")
	return cmd
}
