package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/server/config"
)

// installedConfig is the settings file of the Debian package.
const installedConfig = "/etc/wrenmq/wrenmq.toml"

// useInstalledConfig sets --config to file, the settings of the installed package,
// unless a flag or variable selects a broker or the working directory has a data
// directory. Commands that create a data directory are excluded, because the service's
// user would not own the files that they create.
func useInstalledConfig(cmd *cobra.Command, file string) error {
	isMissing := func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	}
	flags := cmd.Flags()
	hasExplicitLocation := flags.Changed("config") || flags.Changed("data-dir") || os.Getenv("WRENMQ_CONFIG") != "" || os.Getenv("WRENMQ_DATA_DIR") != ""
	createsDataDirectory := cmd.Parent() == cmd.Root() && (cmd.Name() == "serve" || cmd.Name() == "restore")
	if hasExplicitLocation || createsDataDirectory || !isMissing(config.Default().DataDir) || isMissing(file) || cmd.DisableFlagParsing {
		return nil
	}
	return flags.Set("config", file)
}
