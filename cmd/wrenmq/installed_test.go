package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

func TestInstalledConfigIsUsedOnlyWithoutExplicitLocation(t *testing.T) {
	file := filepath.Join(t.TempDir(), "wrenmq.toml")
	must.NoError(t, os.WriteFile(file, []byte(`data_dir = "installed"`), 0o600))
	for _, c := range []struct{ line, file, variable, localDirectory, expected string }{
		{line: "healthcheck", file: file, expected: "installed"},
		{line: "store check", file: file, expected: "installed"},
		{line: "serve", file: file, expected: "wrenmq-data"},
		{line: "restore", file: file, expected: "wrenmq-data"},
		{line: "healthcheck", file: "absent.toml", expected: "wrenmq-data"},
		{line: "healthcheck", file: file, localDirectory: "wrenmq-data", expected: "wrenmq-data"},
		{line: "healthcheck", file: file, variable: "named", expected: "named"},
		{line: "healthcheck --data-dir named", file: file, expected: "named"},
	} {
		here := t.TempDir()
		t.Chdir(here)
		t.Setenv("WRENMQ_DATA_DIR", c.variable)
		must.NoError(t, os.MkdirAll(filepath.Join(here, c.localDirectory), 0o700))
		cmd, flags, err := newRoot().Find(strings.Fields(c.line))
		must.NoError(t, err)
		must.NoError(t, cmd.ParseFlags(flags))
		must.NoError(t, useInstalledConfig(cmd, c.file))
		settings, err := config.Load(cmd.Flags())
		must.NoError(t, err)
		if settings.DataDir != c.expected {
			t.Errorf("%+v: actual %s", c, settings.DataDir)
		}
	}
}
