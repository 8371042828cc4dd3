// Package cli is detq's command line. It parses flags, calls the package that does the work, and prints the result.
//
// Results go to standard output, as text for people or with --json as JSON. Progress and logs go to standard error.
// The exit status tells bad usage and a checker's violation from other failures, and every error says what to do next.
//
// Start at [Main] and newRoot. Each command is in the file of its name, such as topic.go or group_seek.go.
// client_command.go has what all commands that talk to a cluster share, and output.go how they print.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/server"
)

// The exit statuses. Users' scripts depend on them.
const (
	exitDone = iota
	exitFailed
	exitUsage     // The command line or the configuration is wrong, so repeating it cannot help.
	exitViolation // A checker has found that the queue broke a guarantee.
)

// An exitError is an error with a status other than exitFailed.
type exitError struct {
	error
	status int
}

// usagef returns an error that ends the command with exitUsage.
func usagef(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

// Main runs a command and returns its exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // The first signal asks for a clean end. A second is no longer caught, and kills the process.

	root := newRoot()
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		parsed = true
		return flagsFromEnvironment(cmd.Flags())
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	term.Notef("detq: %v", strings.TrimSpace(err.Error()))
	if !parsed {
		term.Notef("See: %s --help", cmd.CommandPath())
	}
	return exitStatus(err, parsed)
}

// exitStatus returns the status for a command's error. Any error from before the command line was parsed is bad usage.
func exitStatus(err error, parsed bool) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	badInput := errors.Is(err, server.ErrConfig) || errors.Is(err, api.BadName) || errors.Is(err, api.BadRequest)
	if !parsed || badInput {
		return exitUsage
	}
	return exitFailed
}

// newRoot returns the tree of all commands.
func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "detq",
		Short: "A replicated message queue that never loses a confirmed message",
		Example: `  detq serve
  detq topic create orders --group billing
  detq pub orders "hello"
  detq consume orders billing`,
		SilenceErrors: true, SilenceUsage: true,
	}
	wantsVersion := root.Flags().Bool("version", false, "print the release and its data format")
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if *wantsVersion {
			return printVersion(cmd)
		}
		return cmd.Help()
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.PersistentFlags().Bool("json", false, "print JSON; streams are JSON Lines")
	root.AddCommand(
		serveCommand(), backupCommand(), restoreCommand(), verifyCommand(),
		clusterCommand(), topicCommand(), groupCommand(),
		pubCommand(), consumeCommand(), readCommand(), dlqCommand(), redriveCommand(),
		benchCommand(), chaosCommand(), simCommand(), versionCommand(),
	)
	for _, cmd := range root.Commands() {
		cmd.SuggestFor = commandSynonyms[cmd.Name()]
	}
	return root
}

// operands checks the number of arguments against the command's usage line.
// There, a name in brackets is optional, and one with "..." may be repeated.
func operands(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	tooMany := len(args) > len(names) && !strings.Contains(cmd.Use, "...")
	tooFew := len(args) < len(names)-strings.Count(cmd.Use, "[")
	if tooMany || tooFew {
		return fmt.Errorf("wrong number of arguments; write: %s", strings.TrimSpace(cmd.CommandPath()+" "+strings.Join(names, " ")))
	}
	return nil
}
