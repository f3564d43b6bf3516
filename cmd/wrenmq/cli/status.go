package cli

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/management/api"
)

func newStatusCommand() *cobra.Command {
	return withJSONFlag(newCommand("status", "Show a summary of the running broker.\nCounters are totals since start-up.",
		"wrenmq status\nwrenmq status --data-dir /var/lib/wrenmq --json",
		func(r invocation) error { return fetchAndPrint(r, newGetRequest("summary"), printSummary) }))
}

func printSummary(t table, s api.Summary) {
	addLine := func(name, format string, values ...any) { t.addRow(name, fmt.Sprintf(format, values...)) }
	addLine("WrenMQ", "%s, up %v", s.Version, time.Duration(s.UptimeSeconds)*time.Second)
	if s.SetupMode {
		addLine("Setup mode", "only clients on this machine get in, until `wrenmq user add`")
	}
	var listeners []string
	for _, l := range s.Listeners {
		listeners = append(listeners, fmt.Sprint(l.Protocol, " ", l.Address))
	}
	addLine("Listening", "%s", joinNames(listeners))
	if !s.CertificateExpires.IsZero() {
		addLine("Certificate", "valid until %s", s.CertificateExpires.Format(time.DateOnly))
	}
	addTraffic := func(name string, traffic api.Traffic) {
		addLine(name, "%s connected, %s received, %s sent", formatCount(traffic.Connections), formatMessageCount(traffic.Received), formatCount(traffic.Sent))
	}
	addBacklog := func(name string, n int, b api.Backlog) {
		addLine(name, "%s, with %s waiting (%s) and %s unacknowledged", formatCount(n), formatMessageCount(b.Messages), formatBytes(b.Bytes), formatCount(b.Unacknowledged))
	}
	addTraffic("MQTT", s.MQTT)
	addTraffic("AMQP", s.AMQP)
	addBacklog("Sessions", s.Sessions, s.SessionBacklog)
	addBacklog("Queues", s.Queues, s.QueueBacklog)
	addLine("Retained", "%s", formatCount(s.Retained))
	for _, u := range s.Uplinks {
		printUplink(t, u)
	}
	addLine("Dropped", "%s", formatCounters(s.Drops))
	if len(s.UnroutableTopics) > 0 {
		addLine("Unroutable", "no destination matched topics such as %s", joinNames(s.UnroutableTopics))
	}
	addLine("Refused", "%s", formatCounters(s.Refusals))
	addLine("Memory", "%s%s", formatBytes(s.Memory.Used), choose(s.Memory.Limit > 0, " of "+formatBytes(s.Memory.Limit), ""))
	addLine("Disk", "%s used, %s", formatBytes(s.Disk.Used), choose(s.Disk.Error == "", formatBytes(s.Disk.Spare)+" to spare", s.Disk.Error))
	addLine("Alarms", "%s", choose(len(s.Alarms) > 0, joinNames(s.Alarms)+": publishers must wait", "none"))
	for _, d := range s.Damage {
		addLine("Damaged", "%s: %s", d.File, d.Detail)
	}
	if s.Disk.LostMessages > 0 {
		addLine("Lost", "%s could not be read back from the disk", formatMessageCount(s.Disk.LostMessages))
	}
}

// formatCounters lists the non-zero counters, sorted by name.
func formatCounters(counters map[string]uint64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		if n := counters[name]; n > 0 {
			parts = append(parts, formatCount(n)+" "+name)
		}
	}
	return choose(parts != nil, joinNames(parts), "none")
}

func newRefusalsCommand() *cobra.Command {
	return withListFlags(newCommand("refusals", "Show why clients were refused, newest first.\n--name searches the client id, the user and the address.",
		"wrenmq refusals\nwrenmq refusals --name sensor-7", func(r invocation) error {
			return fetchAndPrintList(r, newGetRequest("mqtt/refusals"), "No client has been refused.", "TIME PROTOCOL ADDRESS CLIENT USER REASON", func(refusal api.Refusal) []any {
				return []any{refusal.Time.Local().Format(time.DateTime), refusal.Protocol, choose(refusal.Address.IsValid(), refusal.Address.String(), ""), refusal.ClientID, refusal.User, refusal.Reason}
			})
		}))
}

func newVersionCommand() *cobra.Command {
	return withJSONFlag(newCommand("version", "Show this program's version.", "wrenmq version", func(r invocation) error {
		version, platform := r.Root().Version, runtime.GOOS+"/"+runtime.GOARCH
		if r.getBoolFlag("json") {
			return writeJSON(r.OutOrStdout(), map[string]string{"version": version, "go": runtime.Version(), "platform": platform})
		}
		r.printResult("wrenmq %s (%s, %s)", version, runtime.Version(), platform)
		return nil
	}))
}
