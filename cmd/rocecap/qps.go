package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/inventory"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

func qpsCommand() *cobra.Command {
	var daemon control.Client
	var directory, configPath string
	query := inventory.QPQuery{Journal: &qp.Past{Since: time.Now()}}
	cmd := withJSON(&cobra.Command{
		Use:   "qps [DEVICE[:PORT] | NETDEV]",
		Short: "List the queue pairs, with their peers and the processes that own them",
		Long: `List the queue pairs, with their peers and the processes that own them.

While a daemon runs, its journal adds each QP's peer and settings. --since adds the QPs that have
gone since a time, such as 10m (ago), 14:05 or '2026-01-31 14:05'. For that, the daemon need not
be running: its directory is found as for 'rocecap incidents'.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			query.Target, query.Gone = cmp.Or(args...), cmd.Flags().Changed("since")
			if !query.Gone && directory+configPath != "" {
				return usageError{errors.New("--directory and -c say where the journal of past QPs is: add --since TIME")}
			}
			var notes []string
			if query.Gone {
				if notes, err = readJournal(cmd, directory, configPath, &daemon, query.Journal); err != nil {
					return err
				}
			}
			if notes, err = askJournal(cmd, daemon, &query, notes); err != nil {
				return err
			}
			qps, more, err := query.Find()
			if err != nil {
				return err
			}
			for _, note := range append(notes, more...) {
				fmt.Fprintln(cmd.ErrOrStderr(), "rocecap:", text.Line(note))
			}
			return showList(cmd, qps, inventory.WriteQPs)
		},
	})
	parsePast := func(text string) (time.Time, error) { return moment.ParsePast(text, time.Now()) }
	cmd.Flags().Var(parsed(&query.PID, parsePID, "PID", ""), "pid", "list only the QPs of this process")
	cmd.Flags().Var(parsed(&query.Journal.Since, parsePast, "TIME", ""), "since", "also list the QPs that have gone since this time")
	cmd.Flags().StringVar(&directory, "directory", "", "with --since, the daemon's directory, at `PATH`")
	cmd.Flags().StringVarP(&configPath, "config", "c", "", "with --since, take the directory from this configuration `FILE`")
	return withDaemon(cmd, &daemon, time.Minute)
}

func readJournal(cmd *cobra.Command, directory, configPath string, daemon *control.Client, past *qp.Past) (notes []string, err error) {
	if directory == "" {
		if directory, err = findDirectory(cmd, configPath, daemon); err != nil {
			return nil, err
		}
	}
	switch notes, err = store.ReadJournal(directory, past); {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("cannot read the journal: %w; run as root", err)
	case err != nil:
		return nil, fmt.Errorf("cannot read the journal, which only 'rocecap run' keeps: %w; name its directory with --directory or -c", err)
	}
	return notes, nil
}

// askJournal adds what a running daemon knows. Only one that was named has to answer.
func askJournal(cmd *cobra.Command, daemon control.Client, query *inventory.QPQuery, notes []string) ([]string, error) {
	status, err := daemon.QPs(cmd.Context(), query.Journal.Since, query.Journal.Add)
	if err != nil {
		if cmd.Flags().Changed("socket") {
			return nil, err
		}
		return notes, nil
	}
	query.Following = status.Mode == journal.ModeProbes
	if query.Following || query.Gone {
		notes = append(notes, status.Caveats()...)
	}
	return notes, nil
}

func parsePID(text string) (int, error) {
	pid, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil || pid == 0 {
		return 0, fmt.Errorf("%q is not a process id: use a whole number from 1 up", text)
	}
	return int(pid), nil
}
