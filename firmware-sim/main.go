// Command firmware-sim simulates fleets of MQTT devices with their AMQP backend, and benchmarks brokers.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

const passwordEnvVar = "FIRMWARE_SIM_PASSWORD"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // The first signal stops a run gracefully; a second one kills the process.
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "firmware-sim:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	access := new(endpoint.ConnectOptions)
	root := &cobra.Command{
		Use:           "firmware-sim",
		Short:         "Simulate device fleets, and benchmark MQTT and AMQP brokers",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(*cobra.Command, []string) {
			access.Password = cmp.Or(access.Password, os.Getenv(passwordEnvVar))
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&access.Username, "user", "", "user name, for URLs without one (AMQP falls back to guest)")
	flags.StringVar(&access.Password, "password", "", "password; or set "+passwordEnvVar)
	flags.StringVar(&access.CAFile, "ca-file", "", "PEM `file` with the certificates to trust for TLS")
	flags.BoolVar(&access.Insecure, "insecure", false, "accept any TLS certificate")
	root.AddCommand(newFleetCommand(access), newBackendCommand(access), newDemoCommand(access), newBenchCommand(access), newChartCommand())
	return root
}
