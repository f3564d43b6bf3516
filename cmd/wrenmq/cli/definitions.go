package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/management/api"
)

func newDefinitionsCommand() *cobra.Command {
	exportCmd := newCommand("export [FILE]", "Write the definitions to a private file, or to standard output.\nThey include the hashes of passwords, but no messages or sessions.",
		"wrenmq definitions export definitions.json", exportDefinitions)
	exportCmd.Flags().Bool("force", false, "replace FILE if it exists")
	importCmd := withJSONFlag(newCommand("import FILE", `Import a definitions file from WrenMQ or RabbitMQ.
Nothing is deleted. Unsupported entries are skipped and listed. FILE may be -
for standard input.`, "wrenmq definitions import definitions.json\nrabbitmqctl export_definitions - | wrenmq definitions import -", importDefinitions))
	for _, cmd := range []*cobra.Command{exportCmd, importCmd} {
		cmd.Flags().String("vhost", "", "only the queues, exchanges, bindings and policies of this virtual `host`")
	}
	return newCommandGroup("definitions", "Export and import users, queues, exchanges, bindings and policies.",
		"wrenmq definitions export definitions.json\nwrenmq definitions import definitions.json", exportCmd, importCmd)
}

func exportDefinitions(r invocation) error {
	var text json.RawMessage
	if err := r.fetchJSON(newGetRequest(r.buildVHostPath("definitions")), &text); err != nil {
		return err
	}
	if len(r.args) == 0 || r.args[0] == "-" {
		return writeJSON(r.OutOrStdout(), text)
	}
	var file bytes.Buffer
	if err := cmp.Or(CheckOutputPath(r.args[0], r.getBoolFlag("force")), writeJSON(&file, text)); err != nil {
		return err
	}
	return WriteFileAtomically(r.args[0], &file)
}

func importDefinitions(r invocation) error {
	text, err := r.readFile(r.args[0])
	if err != nil {
		return err
	}
	return r.applyAndReportSetupEnd(func() error {
		report := api.Report{LeftOut: []api.Omission{}}
		if err := r.fetchJSON(newRequest(http.MethodPost, r.buildVHostPath("definitions"), text), &report); err != nil {
			return fmt.Errorf("%s: %w", r.args[0], err)
		}
		if r.getBoolFlag("json") {
			return writeJSON(r.OutOrStdout(), report)
		}
		r.printResult("Imported everything%s", choose(len(report.LeftOut) == 0, ".", " but:"))
		for _, o := range report.LeftOut {
			r.printResult("  %s: %s", o.What, o.Reason)
		}
		return nil
	})
}
