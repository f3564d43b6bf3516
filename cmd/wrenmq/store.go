package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/config"
)

func newStore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "store",
		Short: "Inspect the data directory",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "check",
		Short: "Verify the data directory of a stopped broker",
		Long: `Read everything in the data directory of a stopped broker, and report what the next start
will find. It changes nothing, and exits with status 1 if there is damage.`,
		Example: "  wrenmq store check --data-dir /var/lib/wrenmq",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runStoreCheck(cmd) },
	})
	return cmd
}

func runStoreCheck(cmd *cobra.Command) error {
	dataDir, err := config.FindDataDir(cmd.Flags())
	if err != nil {
		return err
	}
	report, err := store.Check(dataDir)
	if err != nil {
		return err
	}
	if !report.IsCleanShutdown {
		fmt.Fprintln(cmd.OutOrStdout(), "The data is from a running broker: a backup, a kill or a power cut.")
	}
	return printReport(cmd.OutOrStdout(), report)
}

var errDamaged = errors.New("the store is damaged: the broker will start, and keep all that is intact")

// printReport returns errDamaged if report lists any damage.
func printReport(w io.Writer, report store.Report) error {
	for _, line := range []struct {
		name string
		kind store.Kind
	}{
		{"users", store.KindUser}, {"exchanges", store.KindExchange}, {"queues", store.KindQueue},
		{"bindings", store.KindBinding}, {"sessions", store.KindSession}, {"subscriptions", store.KindSubscription},
	} {
		fmt.Fprintf(w, "%-14s %d\n", line.name, report.Records[line.kind])
	}
	fmt.Fprintf(w, "%-14s %d (%s of payload)\n", "messages", report.Messages, humanize.IBytes(uint64(report.PayloadBytes)))
	fmt.Fprintf(w, "%-14s %d (%s)\n", "segments", report.Segments, humanize.IBytes(uint64(report.JournalBytes)))
	if len(report.Damage) == 0 {
		fmt.Fprintln(w, "No damage found.")
		return nil
	}
	fmt.Fprintf(w, "%-14s %d\n", "lost messages", report.LostMessages)
	for _, damage := range report.Damage {
		fmt.Fprintf(w, "Damaged: %s: %s\n", damage.File, damage.Detail)
	}
	return errDamaged
}
