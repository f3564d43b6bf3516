package cli

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// parkedPageSize is the number of parked messages that one command lists.
const parkedPageSize = 100

func newUplinkCommand() *cobra.Command {
	parked := withJSONFlag(newCommand("parked NAME", "List the messages that the upstream rejected, with the reasons.",
		"wrenmq uplink parked central\nwrenmq uplink parked central --after 16391", listParked))
	parked.Flags().String("after", "", "continue after this `id`")
	discard := newCommand("discard NAME [ID...]", "Delete parked messages.",
		"wrenmq uplink discard central 16391\nwrenmq uplink discard central --all", func(r invocation) error {
			if r.getBoolFlag("all") == (len(r.args) > 1) {
				return errors.New("name the ids to discard, or else add --all")
			}
			return r.editParked(http.MethodDelete, "", "Discarded")
		})
	discard.Flags().Bool("all", false, "delete all of them")

	return newCommandGroup("uplink", "Inspect the uplinks to central brokers, and manage their unsent messages.", "wrenmq uplink list",
		withJSONFlag(newCommand("list", "Show each uplink's state and backlog.", "wrenmq uplink list", func(r invocation) error {
			return fetchAndPrint(r, newGetRequest("uplinks"), func(t table, statuses []uplink.Status) {
				if len(statuses) == 0 {
					r.printNotice("There are no uplinks: add an [[uplink]] to the settings.")
				}
				for _, u := range statuses {
					printUplink(t, u)
					t.addRow("  Client id", u.ClientID)
					t.addRow("  Traffic", formatMessageCount(u.Sent)+" up, "+formatCount(u.Received)+" down")
				}
			})
		})),
		parked,
		newCommand("retry NAME [ID...]", "Append the given parked messages, or all of them, to the backlog.", "wrenmq uplink retry central",
			func(r invocation) error { return r.editParked(http.MethodPost, "/retry", "Queued") }),
		discard,
		newCommand("move OLD NEW", "Move the messages of an uplink that is no longer in the settings to another.", "wrenmq uplink move central cloud",
			func(r invocation) error {
				return r.applyRequests("Moved", newRequest(http.MethodPost, buildPath("uplinks", r.args[0], "move", r.args[1]), nil))
			}),
		newCommand("purge OLD", "Delete the messages of an uplink that is no longer in the settings.", "wrenmq uplink purge central",
			func(r invocation) error {
				return r.applyRequests("Deleted", newDeleteRequest(buildPath("uplinks", r.args[0], "contents")))
			}),
	)
}

func printUplink(t table, u uplink.Status) {
	oldest := ", the oldest for " + (time.Duration(u.OldestSeconds) * time.Second).String()
	t.addRow("Uplink "+u.Name, fmt.Sprintf("%s%s, with %s waiting (%s%s) and %s parked",
		u.State, choose(u.URL != "", " at "+u.URL, ""), formatMessageCount(u.Backlog), formatBytes(u.BacklogBytes), choose(u.Backlog > 0, oldest, ""), formatCount(u.Parked)))
	if u.Deferred > 0 {
		t.addRow("  Deferred", formatMessageCount(u.Deferred)+" waiting until a client here subscribes")
	}
	if u.SessionExpirySeconds > 0 {
		t.addRow("  Session expiry", (time.Duration(u.SessionExpirySeconds)*time.Second).String()+", limited by the upstream")
	}
	if u.SessionsLost > 0 {
		t.addRow("  Sessions lost", formatCount(u.SessionsLost))
	}
	if u.LastError != "" {
		t.addRow("  Last error", formatRelativeTime(u.LastErrorAt)+": "+u.LastError)
	}
}

func listParked(r invocation) error {
	listRequest := newGetRequest(buildPath("uplinks", r.args[0], "parked"), "after", r.getStringFlag("after"), "limit", strconv.Itoa(parkedPageSize))
	var page []uplink.ParkedMessage
	err := fetchAndPrint(r, listRequest, func(t table, messages []uplink.ParkedMessage) {
		page = messages
		if len(messages) == 0 {
			r.printNotice("No message is parked.")
			return
		}
		t.addRow("ID", "PARKED", "TOPIC", "SIZE", "REASON")
		for _, m := range messages {
			t.addRow(m.ID, m.ParkedAt.Local().Format(time.DateTime), m.Topic, formatBytes(m.Bytes), m.Reason)
		}
	})
	if len(page) == parkedPageSize {
		r.printNotice("For more, add --after %d.", page[len(page)-1].ID)
	}
	return err
}

// editParked sends a request for each id among the arguments, or one request for all messages.
func (r invocation) editParked(method, action, pastTense string) error {
	parked := buildPath("uplinks", r.args[0], "parked")
	var requests []apiRequest
	for _, id := range r.args[1:] {
		requests = append(requests, newRequest(method, buildPath(parked, id)+action, nil))
	}
	if requests == nil {
		requests = append(requests, newRequest(method, parked+action, nil))
	}
	return r.applyRequests(pastTense, requests...)
}

// applyRequests sends requests until one fails, and prints pastTense with the number of messages affected.
func (r invocation) applyRequests(pastTense string, requests ...apiRequest) (err error) {
	total := 0
	for _, next := range requests {
		var response api.AffectedMessages
		if err = r.fetchJSON(next, &response); err != nil {
			break
		}
		total += response.Messages
	}
	if err == nil || total > 0 {
		r.printResult("%s %s.", pastTense, formatMessageCount(int64(total)))
	}
	return err
}
