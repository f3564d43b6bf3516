package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/firmware-sim/bench"
)

func newChartCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "chart FILE...",
		Short:   "Draw the results of bench --json as SVG: the first broker against the best of the others",
		Example: "  firmware-sim chart mqtt.json amqp.json > chart.svg",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, files []string) error {
			plans := make([][]bench.Result, len(files))
			for i, file := range files {
				text, err := os.ReadFile(file)
				if err != nil {
					return err
				}
				if err := json.Unmarshal(text, &plans[i]); err != nil {
					return fmt.Errorf("cannot decode %s as the output of bench --json: %w", file, err)
				}
			}
			return bench.WriteChart(cmd.OutOrStdout(), plans...)
		},
	}
}
