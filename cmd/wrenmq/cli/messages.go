package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/management/api"
)

func newPubCommand() *cobra.Command {
	var m api.Message
	var properties []string
	cmd := withJSONFlag(withVHostFlag(newCommand("pub TOPIC [PAYLOAD]", "Publish an MQTT message.\nWithout PAYLOAD, the payload is read from standard input.",
		"wrenmq pub site/7/temp 21.5\nwrenmq pub --retain devices/sensor-7/config < config.json", func(r invocation) (err error) {
			var payload []byte
			if len(r.args) > 1 {
				payload = []byte(r.args[1])
			} else if payload, err = r.readFile("-"); err != nil {
				return err
			}
			m.Topic, m.Payload = r.args[0], api.BinaryPayload(payload)
			if !utf8.ValidString(m.Topic) {
				return fmt.Errorf("topic %q is not valid UTF-8", m.Topic)
			}
			for _, p := range properties {
				name, value, _ := strings.Cut(p, "=")
				m.UserProperties = append(m.UserProperties, [2]string{name, value})
			}
			return fetchAndPrint(r, newRequest(http.MethodPost, r.buildVHostPath("mqtt/publish"), m), func(_ table, response api.Routed) {
				if !response.Routed && !m.Retain {
					r.printNotice("Published, but no subscription or queue takes this topic.")
				}
			})
		})))
	flags := cmd.Flags()
	flags.Uint8VarP(&m.QoS, "qos", "q", 1, "quality of service: 0, 1 or 2")
	flags.BoolVarP(&m.Retain, "retain", "r", false, "retain the message for later subscribers")
	flags.StringVar(&m.ContentType, "content-type", "", "MIME `type` of the payload")
	flags.StringVar(&m.ResponseTopic, "response-topic", "", "`topic` for the reply")
	flags.StringArrayVar(&properties, "property", nil, "a user property, as `name=value`; may be repeated")
	return cmd
}

func newSubCommand() *cobra.Command {
	var limit uint
	cmd := withJSONFlag(withVHostFlag(newCommand("sub FILTER...", `Watch the messages that match MQTT filters, the retained ones first.
It consumes no message and applies no backpressure to publishers: when it falls
behind, it drops messages and reports their number.`,
		"wrenmq sub '#'\nwrenmq sub 'site/+/temp' '$SYS/clients/#' --json\nwrenmq sub cameras/gate/image --count 1 --raw > gate.jpg",
		func(r invocation) error { return watchFeed(r, limit) })))
	flags := cmd.Flags()
	flags.UintVarP(&limit, "count", "n", 0, "stop after this `number` of messages")
	flags.Bool("no-retained", false, "show only new messages")
	flags.Bool("raw", false, "write only the payloads, exactly and with nothing between them; not to a terminal")
	cmd.MarkFlagsMutuallyExclusive("raw", "json")
	return cmd
}

func watchFeed(r invocation, limit uint) error {
	if r.getBoolFlag("raw") && isTerminal(r.OutOrStdout()) {
		return errors.New("--raw payloads can contain terminal escape sequences: redirect the output to a file or a pipe")
	}
	request := newGetRequest(r.buildVHostPath("mqtt/feed"), "rate", strconv.Itoa(api.MaxFeedRate), "retained", choose(r.getBoolFlag("no-retained"), "", "true"))
	request.query["filter"] = r.args
	feed, err := r.openResponse(request)
	if err != nil {
		return err
	}
	defer feed.Close()
	in, out := bufio.NewReader(feed), bufio.NewWriter(r.OutOrStdout())
	for messageCount := uint(0); limit == 0 || messageCount < limit; {
		if in.Buffered() == 0 {
			if err := out.Flush(); err != nil {
				return err
			}
		}
		var line api.FeedLine
		text, err := in.ReadBytes('\n')
		switch {
		case r.Context().Err() != nil:
			return out.Flush()
		case err != nil || json.Unmarshal(text, &line) != nil:
			return errors.Join(errors.New("the broker ended the feed"), out.Flush())
		case line.Shed > 0:
			r.printNotice("Left out %s messages that came too fast.", formatCount(line.Shed))
		case line.Message != nil:
			messageCount++
			r.printMessage(out, line.Message, text)
		}
	}
	return out.Flush()
}

// printMessage ignores write errors, which the buffered writer returns from Flush.
func (r invocation) printMessage(out io.Writer, m *api.Message, asJSON []byte) {
	switch payload := decodePayload(m); {
	case r.getBoolFlag("json"):
		_, _ = out.Write(escapeNonPrintableJSON(asJSON))
	case r.getBoolFlag("raw"):
		_, _ = io.WriteString(out, payload)
	default:
		fmt.Fprintln(out, escapeNonPrintable(m.Topic), escapeNonPrintable(payload))
	}
}

func decodePayload(m *api.Message) string {
	payload, _ := m.Bytes() // the broker encoded it
	return string(payload)
}

const retainedResource = "mqtt/retained"

func newRetainedCommand() *cobra.Command {
	cmd := withJSONFlag(withVHostFlag(newCommand("retained [FILTER]", "List the retained messages.", "wrenmq retained\nwrenmq retained 'devices/+/status' --json", listRetained,
		withVHostFlag(newCommand("delete FILTER", "Delete the retained messages of a topic or a filter, without notifying subscribers.",
			"wrenmq retained delete 'devices/sensor-7/#'", func(r invocation) error {
				return fetchAndPrint(r, newDeleteRequest(r.buildVHostPath(retainedResource), "filter", r.args[0]), func(_ table, d api.Deleted) {
					r.printResult("Deleted %s retained %s.", formatCount(d.Deleted), choose(d.Deleted == 1, "message", "messages"))
				})
			})))))
	cmd.Flags().Bool("all", false, "show more than the first 100, as --json does")
	return cmd
}

func listRetained(r invocation) error {
	const previewBytes = "60" // bytes of a payload in the table
	request := newGetRequest(r.buildVHostPath(retainedResource), "filter", strings.Join(r.args, ""), "truncate", choose(r.getBoolFlag("json"), "", previewBytes))
	messages := []*api.Message{}
	var page api.RetainedPage
	for hasMore := true; hasMore; hasMore = page.Next != "" && (r.getBoolFlag("json") || r.getBoolFlag("all")) {
		request.query.Set("after", page.Next)
		page = api.RetainedPage{}
		if err := r.fetchJSON(request, &page); err != nil {
			return err
		}
		messages = append(messages, page.Items...)
	}
	if r.getBoolFlag("json") {
		return writeJSON(r.OutOrStdout(), messages)
	}
	if len(messages) == 0 {
		r.printNotice("There are no such retained messages.")
		return nil
	}
	t := r.newTable()
	t.addRow("TOPIC", "QOS", "SET", "SIZE", "PAYLOAD")
	for _, m := range messages {
		payload := decodePayload(m)
		t.addRow(m.Topic, m.QoS, formatRelativeTime(m.Time), formatBytes(m.PayloadBytes), payload+choose(len(payload) < m.PayloadBytes, "…", ""))
	}
	err := t.Flush()
	if page.Next != "" {
		r.printNotice("There are more: narrow them with a filter, or show them with --all.")
	}
	return err
}

func newRouteCommand() *cobra.Command {
	cmd := withJSONFlag(withVHostFlag(newCommand("route TOPIC", "Show where a message on a topic would go now.",
		"wrenmq route site/7/temp\nwrenmq route devices/sensor-7/temp --user sensor-7", func(r invocation) error {
			query := []string{"topic", r.args[0], "user", r.getStringFlag("user"), "client_id", r.getStringFlag("client-id"), "qos", r.getStringFlag("qos"), "size", r.getStringFlag("size")}
			properties, _ := r.Flags().GetStringArray("property") // the flag is defined below
			for _, property := range properties {
				query = append(query, "property", property)
			}
			return fetchAndPrint(r, newGetRequest(r.buildVHostPath("mqtt/route"), query...), printRoute)
		})))
	cmd.Flags().String("user", "", "check the publish against the rights of this `user`")
	cmd.Flags().String("client-id", "", "client `id` of the publisher, for rules with %c")
	cmd.Flags().StringP("qos", "q", "1", "the `QoS` of the publish")
	cmd.Flags().String("size", "1", "the `bytes` of its payload, for limits on a queue's size")
	cmd.Flags().StringArray("property", nil, "a user property as `name=value`, for headers exchanges; may be repeated")
	return cmd
}

func printRoute(t table, route api.Route) {
	t.addRow("Routing key", route.RoutingKey)
	if route.Refusal != "" {
		t.addRow("Refused", route.Refusal)
		return
	}
	if route.MayPublish != nil {
		t.addRow("The user", "may publish it")
	}
	for _, m := range route.Subscriptions {
		t.addRow("Client", fmt.Sprintf("%s, by %s%s%s", m.ClientID, m.Filter,
			choose(m.Connected, "", ", offline"), choose(m.Forbidden, ", but its user may not read the topic", "")))
	}
	for _, filter := range route.Groups {
		t.addRow("Group", filter)
	}
	for _, name := range route.Queues {
		t.addRow("Queue", name)
	}
	for _, name := range route.Uplinks {
		t.addRow("Uplink", name)
	}
	for _, name := range route.DelayedExchanges {
		t.addRow("Delayed in", name)
	}
	if route.SubscriptionCount+len(route.DelayedExchanges)+len(route.Groups)+len(route.Queues)+len(route.Uplinks) == 0 {
		t.addRow("Reaches", "no subscription or queue")
	}
}
