package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
)

func newHealthcheck() *cobra.Command {
	return &cobra.Command{
		Use:   "healthcheck",
		Short: "Exit with status 0 if the broker works",
		Long: `Check that the running broker serves connections and writes its journal, within ten
seconds. It needs no password and no other program, so it suits a container.`,
		Example: "  wrenmq healthcheck",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return checkHealth(cmd) },
	}
}

func checkHealth(cmd *cobra.Command) error {
	dataDir, err := config.FindDataDir(cmd.Flags())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), 10*time.Second, errors.New("the broker has not answered for ten seconds"))
	defer cancel()
	response, err := control.Get(ctx, dataDir, server.HealthPath, "the broker is unhealthy")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Fprintln(cmd.OutOrStdout(), "ok")
	return nil
}
