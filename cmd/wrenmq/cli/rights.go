package cli

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

func newRoleCommand() *cobra.Command {
	cmd := newCommandGroup("role", "Manage roles, which are rights that users share.",
		"wrenmq role add dashboard\nwrenmq role allow dashboard read 'site/#'\nwrenmq user grant bob dashboard",
		withJSONFlag(newCommand("list", "List the roles with their rights.", "wrenmq role list", func(r invocation) error {
			return fetchAndPrint(r, newGetRequest("roles"), func(t table, roles []auth.Role) {
				t.addRow("ROLE", "RIGHT")
				for _, role := range roles {
					for _, right := range describeRole(role) {
						t.addRow(role.Name, right)
					}
				}
			})
		})),
		newCommand("add ROLE", "Add a role, which has no rights yet.", "wrenmq role add dashboard", func(r invocation) error {
			request := apiRequest{method: http.MethodPut, path: buildPath("roles", r.args[0]), createOnly: true}
			return addHint(r.applyChange(request, "Added the role %s.", r.args[0]), api.KindPreconditionFailed, "change it with `wrenmq role allow`")
		}),
		withNameCompletion(newCommand("delete ROLE", "Delete a role that no user has.", "wrenmq role delete dashboard", func(r invocation) error {
			return addHint(r.applyChange(newDeleteRequest(buildPath("roles", r.args[0])), "Deleted the role %s.", r.args[0]), api.KindNotFound, "see `wrenmq role list`")
		}), "roles"),
	)
	cmd.AddCommand(newRightsCommands("role", "dashboard")...)
	return cmd
}

func formatVHostSuffix(vhost string) string {
	return choose(vhost == auth.DefaultVHost, "", " in virtual host "+vhost)
}

func describeRule(rule auth.Rule) string {
	return fmt.Sprintf("%s %v %s%s", choose(rule.Deny, "deny", "allow"), rule.Access, rule.Filter, formatVHostSuffix(rule.VHost))
}

func describePermission(p auth.Permission) string {
	return fmt.Sprintf("permit configure '%s', write '%s', read '%s'%s", p.Configure, p.Write, p.Read, formatVHostSuffix(p.VHost))
}

func describeRights(rights auth.Rights) (lines []string) {
	for _, p := range rights.Permissions {
		lines = append(lines, describePermission(p))
	}
	for _, rule := range rights.Rules {
		lines = append(lines, describeRule(rule))
	}
	return lines
}

func describeRole(role auth.Role) []string {
	if lines := describeRights(role.Rights); lines != nil {
		return lines
	}
	return []string{"none"}
}

// newRightsCommands returns the subcommands that users and roles share. kind is "user"
// or "role", and exampleName appears in the examples.
func newRightsCommands(kind, exampleName string) []*cobra.Command {
	resource := kind + "s"
	newRightsCommand := func(verb, arguments, help, example string, handler func(r invocation, subjectPath string) error) *cobra.Command {
		use := strings.TrimSpace(verb + " " + strings.ToUpper(kind) + " " + arguments)
		example = strings.TrimSpace(fmt.Sprintf("wrenmq %s %s %s %s", kind, verb, exampleName, example))
		return withNameCompletion(withVHostFlag(newCommand(use, help, example, func(r invocation) error {
			return addHint(handler(r, buildPath(resource, r.args[0])), api.KindNotFound, choose(kind == "user", "see `wrenmq user list` and `wrenmq user show`", "see `wrenmq role list`"))
		})), resource)
	}
	addRule := func(r invocation, subjectPath string) error {
		rule := auth.Rule{VHost: r.getStringFlag("vhost"), Deny: r.Name() == "deny", Filter: r.args[2]}
		if err := rule.Access.UnmarshalText([]byte(r.args[1])); err != nil {
			return err
		}
		return r.applyChange(newRequest(http.MethodPost, subjectPath+"/rules", rule), "%s: %s", r.args[0], describeRule(rule))
	}
	buildPermissionPath := func(r invocation, subjectPath string) string {
		if kind == "user" {
			return r.buildVHostPath("permissions", r.args[0])
		}
		return r.buildVHostPath(subjectPath + "/permissions")
	}
	const syntax = "\nACCESS is read, write or readwrite. In FILTER, %u is the user's name and %c the client id."
	return []*cobra.Command{
		newRightsCommand("allow", "ACCESS FILTER", "Add a rule that allows topics."+syntax, "read 'site/#'", addRule),
		newRightsCommand("deny", "ACCESS FILTER", "Add a rule that denies topics and overrides allow rules."+syntax, "readwrite 'site/+/secret'", addRule),
		newRightsCommand("remove-rule", "allow|deny FILTER", "Remove the rules that allow, or deny, a filter.", "allow 'site/#'", func(r invocation, subjectPath string) error {
			if r.args[1] != "allow" && r.args[1] != "deny" {
				return fmt.Errorf("the rule type must be allow or deny, not %q", r.args[1])
			}
			request := newDeleteRequest(subjectPath+"/rules", "vhost", r.getStringFlag("vhost"), "filter", r.args[2], "deny", choose(r.args[1] == "deny", "true", ""))
			return r.applyChange(request, "Removed the rule.")
		}),
		newRightsCommand("permit", "CONFIGURE WRITE READ", `Set the permission for queues and exchanges.
As in RabbitMQ, each is a regular expression on their names, and '' grants nothing.`, `'^jobs\.' '^jobs\.' '^(jobs\..*|amq\.topic)$'`, func(r invocation, subjectPath string) error {
			p := auth.Permission{VHost: r.getStringFlag("vhost"), Configure: r.args[1], Write: r.args[2], Read: r.args[3]}
			return r.applyChange(newRequest(http.MethodPut, buildPermissionPath(r, subjectPath), p), "%s: %s", r.args[0], describePermission(p))
		}),
		newRightsCommand("remove-permission", "", "Remove the permission for queues and exchanges.", "", func(r invocation, subjectPath string) error {
			return r.applyChange(newDeleteRequest(buildPermissionPath(r, subjectPath)), "Removed the permission.")
		}),
	}
}
