package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/cmd/wrenmq/cli"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestUplinkCommands(t *testing.T) {
	central := servertest.Start(t, func(c *config.Config) { c.Limits.MaxMessageSize = 4 })
	site := servertest.Start(t, func(c *config.Config) {
		c.Uplinks = []config.Uplink{{Name: "central", URLs: []string{central.URL(config.MQTT)}, Up: []string{"#"}}}
	})
	expectOutput := func(line, text string) string {
		t.Helper()
		var out strings.Builder
		root := &cobra.Command{Use: "wrenmq", SilenceUsage: true}
		config.AddLocationFlags(root.PersistentFlags())
		root.AddCommand(cli.Commands()...)
		root.SetOut(&out)
		root.SetErr(&out)
		root.SetArgs(append(strings.Fields(line), "--data-dir", site.Settings.DataDir))
		err := root.ExecuteContext(t.Context())
		if !strings.Contains(out.String(), text) {
			t.Fatalf("%s: actual output %q and error %v, expected %q", line, &out, err, text)
		}
		return out.String()
	}
	waitUntilParked := func(name string, parkedCount int64) {
		t.Helper()
		must.WaitUntilEqual(t, func() [2]int64 {
			status := site.Uplinks.Get(name).Status()
			return [2]int64{status.Parked, status.Backlog}
		}, [2]int64{parkedCount, 0})
	}
	expectOutput("route a/b", "Uplink       central")
	expectOutput("route $a/b", "no subscription or queue")
	for range 3 {
		expectOutput("pub a/b oversized", "")
	}
	waitUntilParked("central", 3)
	expectOutput("status", "0 messages waiting (0 B) and 3 parked")
	expectOutput("uplink list", "parked a message: the upstream disconnected: packet too large")
	expectOutput("uplink parked central", "a/b")
	expectOutput("uplink parked nowhere", `uplink "nowhere" does not exist`)

	response, err := http.Get("http://" + site.Address(config.Metrics).String() + "/metrics")
	must.NoError(t, err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), `wrenmq_uplink_parked_messages{uplink="central"} 3`) {
		t.Errorf("the metrics are %s", text)
	}

	var parked []uplink.ParkedMessage
	must.NoError(t, json.Unmarshal([]byte(expectOutput("uplink parked central --json", "")), &parked))
	expectOutput(fmt.Sprint("uplink parked central --after ", parked[2].ID), "No message is parked")
	expectOutput("uplink discard central", "--all")
	expectOutput("uplink discard central x", "not the id")
	expectOutput(fmt.Sprint("uplink discard central ", parked[0].ID), "Discarded 1 message.")
	expectOutput(fmt.Sprint("uplink retry central ", parked[0].ID), "does not exist")
	expectOutput("uplink retry central", "Queued 2 messages.")
	waitUntilParked("central", 2)
	expectOutput("uplink purge central", "is in the settings")

	site.Stop()
	site.Settings.Uplinks[0].Name = "cloud"
	site.Restart()
	expectOutput("uplink list", "removed")
	expectOutput("route a/b --json", "\"uplinks\": [\n    \"cloud\"\n  ]")
	expectOutput("uplink move central cloud", "Moved 2 messages.")
	expectOutput("uplink purge central", "Deleted 0 messages.")
	waitUntilParked("cloud", 2)
	expectOutput("uplink discard cloud --all", "Discarded 2 messages.")
}
