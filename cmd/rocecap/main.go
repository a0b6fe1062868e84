// Command rocecap is a flight recorder for RoCE.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/extcap"
	"github.com/rocecap/rocecap/internal/daemon"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/offload"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
	// exitUnexplained is for explain, which has looked and found no answer.
	exitUnexplained = 3
)

func main() { os.Exit(run(arguments())) }

// arguments returns the command line. It inserts the subcommand when the program is run through a link named ibdump,
// or by Wireshark.
func arguments() []string {
	args := os.Args[1:]
	switch {
	case filepath.Base(os.Args[0]) == ibdumpName:
		return append([]string{ibdumpName}, args...)
	case extcap.IsCall(args):
		return append([]string{extcap.Command}, args...)
	}
	return args
}

func run(args []string) int {
	// Otherwise a closed stdout would kill the process before it could detach.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	root := rootCommand()
	root.SetArgs(impliedCommand(args))
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if os.Getenv(offload.IBDumpVariable) != "" {
			started = true
			return offload.ErrNotIBDump
		}
		noteUnknownZone(cmd)
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	stderr := queueStderr(cmd)
	defer stderr.Flush(exitWait)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errUnexplained):
		return exitUnexplained
	case !started:
		fmt.Fprintf(stderr, "rocecap: %v (see '%s --help')\n", err, cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(stderr, "rocecap:", err)
	if isMistake(err) {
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
	addGroup(root, "Capture and explain:", explainCommand(), captureCommand(), readCommand(), analyzeCommand(), demoCommand())
	addGroup(root, "Record all the time:", runCommand(), checkCommand(), statusCommand(), snapshotCommand(), reloadCommand(),
		incidentsCommand(), fleetCommand())
	root.AddCommand(ibdumpCommand(), extcapCommand(), versionCommand(), manCommand())
	root.SetVersionTemplate(versionTemplate())
	acceptTcpdumpHabits(root)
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

// isMistake reports whether the user must correct the command line or the configuration.
func isMistake(err error) bool {
	return errors.As(err, &usageError{}) || errors.As(err, &extcap.RequestError{}) ||
		errors.As(err, &daemon.ConfigError{}) || errors.As(err, new(*control.RejectedError))
}
