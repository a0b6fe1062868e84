// Command rocecap is a flight recorder for RoCE.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/version"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

func main() { os.Exit(run(arguments())) }

func run(args []string) int {
	// Otherwise a closed stdout would kill the process before it could detach.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	root := rootCommand()
	root.SetArgs(args)
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	switch {
	case err == nil:
		return exitDone
	case !started:
		fmt.Fprintf(os.Stderr, "rocecap: %v (see '%s --help')\n", err, cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(os.Stderr, "rocecap:", err)
	if errors.As(err, &usageError{}) {
		return exitUsage
	}
	return exitFailed
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "rocecap",
		Short:         "A flight recorder for RoCE (RDMA over Converged Ethernet)",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addGroup(root, "Look at this host:", doctorCommand(), devicesCommand(), qpsCommand(), topCommand())
	addGroup(root, "Capture and explain:", captureCommand(), readCommand(), analyzeCommand(), demoCommand())
	addGroup(root, "Record all the time:", runCommand(), checkCommand(), statusCommand(), snapshotCommand(), reloadCommand(),
		incidentsCommand(), fleetCommand())
	root.AddCommand(ibdumpCommand(), extcapCommand(), versionCommand(), manCommand())
	root.SetVersionTemplate(versionTemplate())
	completeTree(root)
	addCompletionCommand(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// usageError marks a mistake in the command line or the configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }
