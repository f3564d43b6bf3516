// Package cli implements the commands that operate a broker. Most are clients of the
// management API on the control socket.
package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// Commands returns the subcommands. Their root command must have the flags of
// config.AddLocationFlags.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		newStatusCommand(), newClientsCommand(), newQueuesCommand(), newRetainedCommand(), newRefusalsCommand(), newRouteCommand(), newUplinkCommand(), newPubCommand(), newSubCommand(),
		newUserCommand(), newRoleCommand(), newPolicyCommand(), newDefinitionsCommand(), newCertCommand(), newConfigCommand(), newVersionCommand(),
	}
}

// invocation is one execution of a command, with its positional arguments.
type invocation struct {
	*cobra.Command
	args []string
}

// newCommand derives the argument count from use: an argument in [brackets] is
// optional, and one with "..." is repeatable. The first line of help is the summary.
func newCommand(use, help, example string, handler func(invocation) error, subcommands ...*cobra.Command) *cobra.Command {
	words := strings.Fields(use)[1:]
	minArgs, maxArgs := len(words)-strings.Count(use, "["), len(words)
	if strings.Contains(use, "...") {
		maxArgs = math.MaxInt
	}
	short, _, _ := strings.Cut(help, "\n")
	cmd := &cobra.Command{
		Use: use, Short: strings.TrimSuffix(short, "."), Long: help, Example: "  " + strings.ReplaceAll(example, "\n", "\n  "),
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) >= minArgs && len(args) <= maxArgs:
				return nil
			case maxArgs == 0 && cmd.HasSubCommands():
				return fmt.Errorf("unknown command %q: see `%s --help`", args[0], cmd.CommandPath())
			}
			// The error omits the arguments, since an extra one may be a password.
			return fmt.Errorf("wrong number of arguments: the usage is `%s`", cmd.UseLine())
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := handler(invocation{cmd, args}); err != nil {
				return errors.New(escapeNonPrintable(err.Error()))
			}
			return nil
		},
	}
	if !strings.Contains(use, "FILE") {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.AddCommand(subcommands...)
	return cmd
}

// newCommandGroup returns a command that has only subcommands.
func newCommandGroup(name, help, example string, subcommands ...*cobra.Command) *cobra.Command {
	return newCommand(name, help, example, func(r invocation) error { return r.Help() }, subcommands...)
}

func withJSONFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func withVHostFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("vhost", auth.DefaultVHost, "virtual `host`")
	_ = cmd.RegisterFlagCompletionFunc("vhost", newNameCompleter("vhosts")) // the flag exists
	return cmd
}

func (r invocation) getBoolFlag(name string) bool { return r.getStringFlag(name) == "true" }

// getStringFlag returns the value of a flag, or "" if the command has no such flag.
func (r invocation) getStringFlag(name string) string {
	if f := r.Flags().Lookup(name); f != nil {
		return f.Value.String()
	}
	return ""
}

// withNameCompletion completes the argument at index i with the names in the API list resources[i].
func withNameCompletion(cmd *cobra.Command, resources ...string) *cobra.Command {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(resources) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return newNameCompleter(resources[len(args)])(cmd, args, prefix)
	}
	return cmd
}

func newNameCompleter(resource string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		var page api.Page[struct{ Name string }]
		r := invocation{Command: cmd}
		_ = r.fetchJSON(newGetRequest(r.buildVHostPath(resource), "page", "1", "columns", "name", "name", prefix), &page) // without a running broker there are no completions
		for _, item := range page.Items {
			// Some shells expand completions, and a client ID is untrusted input.
			if strings.HasPrefix(item.Name, prefix) && item.Name == escapeNonPrintable(item.Name) && !strings.ContainsAny(item.Name, "$`\\\"'<>|&;(){}*?![] ") {
				names = append(names, item.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
