package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/cmd/wrenmq/cli"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
)

// standardStream, as a file name, stands for standard input or output.
const standardStream = "-"

func newBackup() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the running broker's data to a file",
		Long: `Copy the users, topology, sessions and messages of the running broker, as of one
moment, to a tar archive. Clients continue meanwhile. FILE may be - for standard output.`,
		Example: `  wrenmq backup gateway.tar
  wrenmq backup - | gzip > gateway.tar.gz`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return runBackup(cmd, args[0], force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return cmd
}

func runBackup(cmd *cobra.Command, path string, force bool) error {
	dataDir, err := config.FindDataDir(cmd.Flags())
	if err != nil {
		return err
	}
	if path != standardStream {
		if err := cli.CheckOutputPath(path, force); err != nil {
			return err
		}
	}
	response, err := control.Get(cmd.Context(), dataDir, server.BackupPath, "the broker cannot make a backup")
	if err != nil {
		return err
	}
	defer response.Body.Close()

	archive := newProgress(cmd.ErrOrStderr(), response.Body, response.ContentLength)
	if path == standardStream {
		_, err = io.Copy(cmd.OutOrStdout(), archive)
	} else {
		err = cli.WriteFileAtomically(path, archive)
	}
	archive.end()
	if err != nil {
		return fmt.Errorf("no backup was made: %w", err)
	}
	cmd.PrintErrf("Backed up %s to %s.\n", humanize.IBytes(uint64(archive.readBytes)), path)
	return nil
}

func newRestore() *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Create a data directory from a backup",
		Long: `Unpack and verify a backup into a data directory that has no store yet. Run it as the
user that the broker runs as. FILE may be - for standard input.`,
		Example: `  wrenmq restore gateway.tar --data-dir /var/lib/wrenmq
  gunzip < gateway.tar.gz | wrenmq restore -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return runRestore(cmd, args[0]) },
	}
}

func runRestore(cmd *cobra.Command, path string) error {
	dataDir, err := config.FindDataDir(cmd.Flags())
	if err != nil {
		return err
	}
	source, size := cmd.InOrStdin(), int64(0)
	if path != standardStream {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		source, size = f, info.Size()
	}
	archive := newProgress(cmd.ErrOrStderr(), source, size)
	report, err := store.Restore(cmd.Context(), dataDir, archive)
	archive.end()
	if errors.Is(err, tar.ErrHeader) {
		return fmt.Errorf("%w. If it is compressed, pipe it in: gunzip < FILE | wrenmq restore -", err)
	} else if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Restored to %s.\n", dataDir)
	return printReport(cmd.OutOrStdout(), report)
}
