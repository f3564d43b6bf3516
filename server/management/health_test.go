package management_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestStoreHealthCheckReportsCorruption(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(200, "GET health/checks/store")
	operator.Stop()
	must.NoError(t, os.RemoveAll(filepath.Join(operator.Settings.DataDir, "state")))
	operator.Restart()
	operator.expectResponse(503, "GET health/checks/store", `"file":"state"`)
}
