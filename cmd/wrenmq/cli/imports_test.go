package cli

import (
	"go/build"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// The command line is a client of the API, so it must not import the packages
// that implement the broker. It imports bridge/uplink for two JSON types and
// server for `config check`.
func TestImportsExcludeBrokerPackages(t *testing.T) {
	forbidden := []string{"server/management", "broker", "broker/queue", "bridge", "session", "retained", "mqtt", "amqp"}
	for _, directory := range []string{".", "../../../server/management/api"} {
		for _, imported := range must.Get(build.ImportDir(directory, 0)).Imports {
			if slices.Contains(forbidden, strings.TrimPrefix(imported, "github.com/wrenmq/wrenmq/")) {
				t.Errorf("package in %s imports %s", directory, imported)
			}
		}
	}
}
