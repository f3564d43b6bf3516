package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestConfigCheckWarnsAboutOverlappingFilters(t *testing.T) {
	s := startBroker(t)
	check := func(scheme, downFilter string, substrings ...string) string {
		settings := fmt.Sprintf("[[uplink]]\nname = 'a'\nurls = ['%s://127.0.0.1']\nup = ['dev/+/reading']\ndown = ['%s']", scheme, downFilter)
		return s.expectOutput("config check --config "+s.writeTempFile("wrenmq.toml", settings), substrings...)
	}
	check("mqtt", "dev/#", `Warning: uplink "a"`, "Mosquitto", "valid")
	check("amqp", "dev/#", `Warning: uplink "a"`, "other gateway", "valid")
	must.Equal(t, strings.Contains(check("mqtt", "dev/+/cmd"), "Warning"), false)
}
