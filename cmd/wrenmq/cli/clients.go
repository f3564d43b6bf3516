package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/management/api"
)

const clientsResource = "mqtt/clients"

func newClientsCommand() *cobra.Command {
	newClientCommand := func(use, help string, handler func(invocation) error) *cobra.Command {
		return withNameCompletion(withVHostFlag(newCommand(use+" ID", help, "wrenmq clients "+use+" sensor-7", func(r invocation) error {
			return addHint(handler(r), api.KindNotFound, "see `wrenmq clients`")
		})), clientsResource)
	}
	cmd := withListFlags(withVHostFlag(newCommand("clients", "List the MQTT clients that are connected or have an offline session.",
		"wrenmq clients\nwrenmq clients --offline --sort queued\nwrenmq clients show sensor-7", listClients,
		withJSONFlag(newClientCommand("show", "Show a client with its subscriptions.", func(r invocation) error {
			return fetchAndPrint(r, newGetRequest(r.buildVHostPath(clientsResource, r.args[0])), printClient)
		})),
		newClientCommand("kick", "Disconnect a client, which may connect again.", func(r invocation) error {
			return r.applyChange(newDeleteRequest(r.buildVHostPath(clientsResource, r.args[0])+"/connection"), "Disconnected %s.", r.args[0])
		}),
		newClientCommand("delete", "Delete a client's session and its queued messages.", func(r invocation) error {
			return r.applyChange(newDeleteRequest(r.buildVHostPath(clientsResource, r.args[0])), "Deleted the session of %s.", r.args[0])
		}),
		withListFlags(withVHostFlag(newCommand("groups", "List the shared subscriptions.", "wrenmq clients groups", func(r invocation) error {
			return fetchAndPrintList(r, newGetRequest(r.buildVHostPath("mqtt/groups")), "There are no shared subscriptions.", "FILTER MEMBERS QUEUED SIZE", func(g api.Group) []any {
				return []any{g.Name, g.Members, formatCount(g.Queued), formatBytes(g.QueuedBytes)}
			})
		}))),
	)))
	flags := cmd.Flags()
	flags.String("user", "", "show only the clients of this `user`")
	flags.Bool("online", false, "show only connected clients")
	flags.Bool("offline", false, "show only disconnected clients")
	flags.String("sort", "", "sort in descending order by this `field`: queued, queued_bytes, in_flight or drops")
	cmd.MarkFlagsMutuallyExclusive("online", "offline")
	return cmd
}

func listClients(r invocation) error {
	connected := choose(r.getBoolFlag("online") || r.getBoolFlag("offline"), r.getStringFlag("online"), "")
	request := newGetRequest(r.buildVHostPath(clientsResource), "user", r.getStringFlag("user"), "connected", connected,
		"sort", r.getStringFlag("sort"), "sort_reverse", choose(r.getStringFlag("sort") != "", "true", ""))
	return fetchAndPrintList(r, request, "There are no such MQTT clients.", "CLIENT USER STATE SINCE ADDRESS SUBSCRIPTIONS QUEUED IN-FLIGHT DROPS", func(c api.Client) []any {
		return []any{
			c.Name, c.User, choose(c.Connected, "online", "offline"), formatRelativeTime(c.Since), choose(c.Address.IsValid(), c.Address.String(), ""),
			c.SubscriptionCount, formatCount(c.Queued), c.InFlight, formatCount(c.Drops),
		}
	})
}

func printClient(t table, c api.Client) {
	t.addRow("Client", c.Name)
	t.addRow("User", c.User)
	if c.Connected {
		t.addRow("Connected", fmt.Sprintf("%s, with MQTT %s and a keep-alive of %d s", formatRelativeTime(c.Since), c.Protocol, c.KeepAlive))
	} else {
		t.addRow("Disconnected", formatRelativeTime(c.Since)+choose(c.DisconnectReason != "", ": ", "")+c.DisconnectReason)
	}
	t.addRow("Address", choose(c.Address.IsValid(), c.Address.String(), ""))
	switch c.SessionExpiry {
	case 0:
		t.addRow("Session", "ends with the connection")
	case api.SessionNeverExpires:
		t.addRow("Session", "never expires")
	default:
		t.addRow("Session", fmt.Sprint("expires after ", time.Duration(c.SessionExpiry)*time.Second, " offline"))
	}
	t.addRow("Will", choose(c.HasWill, "yes", "no"))
	t.addRow("Messages", fmt.Sprintf("%s queued (%s), %d in flight, %s dropped", formatCount(c.Queued), formatBytes(c.QueuedBytes), c.InFlight, formatCount(c.Drops)))
	for _, s := range c.Subscriptions {
		t.addRow("Subscription", fmt.Sprintf("%s (QoS %d)", s.Filter, s.QoS))
	}
}
