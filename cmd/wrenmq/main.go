// Wrenmq is an MQTT broker with a RabbitMQ-compatible AMQP 0-9-1 server built
// in, and the command line that operates it.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/cmd/wrenmq/cli"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/server/config"
)

// version is set by a release build.
var version string

func programVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "wrenmq",
		Short:         "An MQTT broker with a RabbitMQ-compatible AMQP 0-9-1 server built in",
		Version:       programVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	config.AddLocationFlags(root.PersistentFlags())
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return useInstalledConfig(cmd, installedConfig) }
	root.AddCommand(
		newServe(), newHealthcheck(),
		newBackup(), newRestore(), newStore(),
	)
	root.AddCommand(cli.Commands()...)
	return root
}

// logFlushTimeout bounds how long a stalled standard error delays the exit.
const logFlushTimeout = 2 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cmd, err := newRoot().ExecuteContextC(ctx)
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "wrenmq:", err)
	}
	if stderr, ok := cmd.ErrOrStderr().(*monitor.AsyncWriter); ok {
		stderr.Flush(logFlushTimeout)
	}
	if err != nil {
		os.Exit(1)
	}
}
