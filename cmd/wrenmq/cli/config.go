package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
)

func newConfigCommand() *cobra.Command {
	check := withJSONFlag(newCommand("check", `Check the settings and the files that they name, and list the listeners.
It takes the flags and variables of "wrenmq serve", and starts nothing.`, "wrenmq config check --config wrenmq.toml", checkConfig))
	config.AddFlags(check.Flags())
	return newCommandGroup("config", "Write and check the settings file.", "wrenmq config example > wrenmq.toml\nwrenmq config check --config wrenmq.toml", check,
		newCommand("example", "Print a settings file with every key, described and commented out.", "wrenmq config example > wrenmq.toml", func(r invocation) error {
			_, err := io.WriteString(r.OutOrStdout(), config.Example)
			return err
		}))
}

func checkConfig(r invocation) error {
	settings, err := config.Load(r.Flags())
	if err == nil {
		err = cmp.Or(server.CheckFiles(settings), checkUplinkFiles(settings.Uplinks))
	}
	if err != nil {
		return err
	}
	for _, u := range settings.UplinkSettings() {
		if warning := u.DescribeOverlap(); warning != "" {
			r.printNotice("Warning: uplink %q: %s.", u.Name, warning)
		}
	}
	if r.getBoolFlag("json") {
		listeners := []map[string]string{}
		for _, l := range settings.ActiveListeners() {
			listeners = append(listeners, map[string]string{"protocol": string(l.Protocol), "address": l.Address})
		}
		return writeJSON(r.OutOrStdout(), map[string]any{"data_dir": settings.DataDir, "listeners": listeners})
	}
	r.printResult("The settings are valid.")
	t := r.newTable()
	t.addRow("data_dir", settings.DataDir)
	for _, l := range settings.ActiveListeners() {
		t.addRow(l.Protocol, l.Address)
	}
	return t.Flush()
}

func checkUplinkFiles(uplinks []config.Uplink) error {
	for _, u := range uplinks {
		for _, name := range []string{u.PasswordFile, u.TLSCA, u.TLSCert, u.TLSKey} {
			if name == "" {
				continue
			}
			if _, err := os.ReadFile(name); err != nil {
				return fmt.Errorf("uplink %q: %w", u.Name, err)
			}
		}
	}
	return nil
}
