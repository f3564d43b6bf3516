package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/management/api"
)

func newQueuesCommand() *cobra.Command {
	const hint = "see `wrenmq queues`"
	deleteQueue := newCommand("delete QUEUE", "Delete a queue, which must be empty unless --force is given.", "wrenmq queues delete readings", func(r invocation) error {
		request := newDeleteRequest(r.buildVHostPath("queues", r.args[0]), "if-empty", choose(r.getBoolFlag("force"), "", "true"))
		return addHint(addHint(r.applyChange(request, "Deleted %s.", r.args[0]), api.KindNotFound, hint), api.KindBadRequest, choose(r.getBoolFlag("force"), hint, "add --force to delete its messages too"))
	})
	deleteQueue.Flags().Bool("force", false, "delete its messages too")
	purge := newCommand("purge QUEUE", "Delete the ready messages of a queue.", "wrenmq queues purge readings", func(r invocation) error {
		return addHint(r.applyChange(newDeleteRequest(r.buildVHostPath("queues", r.args[0])+"/contents"), "Purged %s.", r.args[0]), api.KindNotFound, hint)
	})
	cmd := withListFlags(withVHostFlag(newCommand("queues", "List the AMQP queues.", "wrenmq queues\nwrenmq queues --sort messages", listQueues,
		withNameCompletion(withVHostFlag(purge), "queues"), withNameCompletion(withVHostFlag(deleteQueue), "queues"))))
	cmd.Flags().String("sort", "", "sort in descending order by this `field`: "+joinNames(queueSortFields))
	return cmd
}

// queueSortFields lets the command reject typos. The API sorts by any field, as RabbitMQ's does.
var queueSortFields = []string{"messages", "messages_ready", "message_bytes_ready", "messages_unacknowledged", "consumers"}

func listQueues(r invocation) error {
	if field := r.getStringFlag("sort"); field != "" && !slices.Contains(queueSortFields, field) {
		return fmt.Errorf("queues cannot be sorted by %q: expected one of %s", field, joinNames(queueSortFields))
	}
	request := newGetRequest(r.buildVHostPath("queues"), "sort", r.getStringFlag("sort"), "sort_reverse", choose(r.getStringFlag("sort") != "", "true", ""))
	return fetchAndPrintList(r, request, "There are no queues. An AMQP client or `wrenmq definitions import` declares them.",
		"QUEUE TYPE DURABLE READY SIZE UNACKED DELAYED CONSUMERS POLICY", func(queue api.Queue) []any {
			return []any{
				queue.Name, queue.Type, choose(bool(*queue.Durable), "yes", "no"), formatCount(queue.Ready), formatBytes(queue.ReadyBytes),
				formatCount(queue.Unacknowledged), formatCount(queue.Delayed), queue.Consumers, queue.Policy,
			}
		})
}
