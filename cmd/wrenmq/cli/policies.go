package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/management/api"
)

func newPolicyCommand() *cobra.Command {
	const example = `wrenmq policy set day '^readings$' message-ttl=86400000 max-length=1000000
wrenmq policy set devices '^mqtt-subscription-' max-length=1000`
	set := withVHostFlag(newCommand("set NAME PATTERN KEY=VALUE...", `Add or replace a policy.
It applies to the queues and exchanges whose names match a regular expression. An
MQTT session counts as the queue mqtt-subscription-<client id>qos1.`, example, setPolicy))
	set.Flags().Int64("priority", 0, "of several policies that match, only the highest applies")
	set.Flags().String("apply-to", "all", "`kind`: all, queues, exchanges, classic_queues, quorum_queues or streams")
	return newCommandGroup("policy", "Limit queues and sessions by name.", example, set,
		withListFlags(withVHostFlag(newCommand("list", "List the policies in descending order of priority.", "wrenmq policy list", func(r invocation) error {
			return fetchAndPrintList(r, newGetRequest(r.buildVHostPath("policies")), "There are no policies.", "POLICY PATTERN APPLY-TO PRIORITY DEFINITION", func(p api.Policy) []any {
				definition, _ := json.Marshal(p.Definition) // it came from JSON
				return []any{p.Name, *p.Pattern, p.ApplyTo, p.Priority, string(definition)}
			})
		}))),
		withNameCompletion(withVHostFlag(newCommand("delete NAME", "Delete a policy.", "wrenmq policy delete day", func(r invocation) error {
			return addHint(r.applyChange(newDeleteRequest(r.buildVHostPath("policies", r.args[0])), "Deleted the policy %s.", r.args[0]), api.KindNotFound, "see `wrenmq policy list`")
		})), "policies"),
	)
}

func setPolicy(r invocation) error {
	definition := map[string]any{}
	for _, setting := range r.args[2:] {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			return fmt.Errorf("setting %q must be KEY=VALUE, such as max-length=1000", setting)
		}
		// The name of an exchange or a key is text, even if it looks like a number.
		definition[key] = value
		if json.Valid([]byte(value)) && !strings.HasSuffix(key, "-exchange") && !strings.HasSuffix(key, "-key") {
			definition[key] = json.RawMessage(value)
		}
	}
	policy := map[string]any{"pattern": r.args[1], "definition": definition, "priority": r.getStringFlag("priority"), "apply-to": r.getStringFlag("apply-to")}
	return r.applyChange(newRequest(http.MethodPut, r.buildVHostPath("policies", r.args[0]), policy), "Set the policy %s.", r.args[0])
}
