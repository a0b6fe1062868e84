package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

func incidentsCommand() *cobra.Command {
	var daemon control.Client
	var directory, configPath, filterText string
	var times moment.Range
	cmd := withJSON(&cobra.Command{
		Use:   "incidents [POLICY]",
		Short: "List the incidents with their verdicts, newest last",
		Long: `List the incidents with their verdicts, newest last. The daemon need not be running.

The directory is --directory, else that of the configuration -c, else that of the daemon
at --socket, else ` + config.DefaultDirectory + `.

--since and --until take a time such as 2h (ago), 14:05 or '2026-01-31 14:05'. -f selects the
incidents whose faults, triggers or failed QPs match a filter, as that of 'rocecap capture'.`,
		Example: `  rocecap incidents --since 2h
  rocecap incidents -f 'gid 192.0.2.2' --since 2026-01-31`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			selects, err := parseFilter(cmd, filterText)
			if err = cmp.Or(err, times.Check()); err != nil {
				return usageError{err}
			}
			if directory == "" {
				if directory, err = findDirectory(cmd, configPath, &daemon); err != nil {
					return err
				}
			}
			listed, err := store.IncidentFiles(directory)
			if err != nil {
				return cannotList(err)
			}
			if len(args) > 0 {
				if listed, err = store.OfPolicy(listed, directory, args[0]); err != nil {
					return usageError{err}
				}
			}
			none := noneSelected(listed, directory)
			if listed, err = store.Within(listed, times); err != nil {
				return cannotList(err)
			}
			if selects.String() != "" {
				listed = slices.DeleteFunc(listed, func(l store.Listed) bool { return !l.Matches(selects) })
			}
			if len(listed) == 0 && !wantsJSON(cmd) {
				cmd.PrintErrln("rocecap:", none)
			}
			return showList(cmd, listed, store.WriteText)
		},
	})
	cmd.Flags().StringVarP(&filterText, "filter", "f", "", "list only the incidents that match this `FILTER`")
	addTimeFlags(cmd, &times, "list only the incidents", parseAgo)
	cmd.Flags().StringVar(&directory, "directory", "", "the daemon's directory, at `PATH`")
	cmd.Flags().StringVarP(&configPath, "config", "c", "", "take the directory from this configuration `FILE`")
	return withDaemon(cmd, &daemon, 10*time.Second)
}

func cannotList(err error) error {
	switch {
	case errors.Is(err, moment.ErrUnclear):
		return usageError{err}
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("cannot list the incidents: %w; run as root", err)
	}
	return fmt.Errorf("cannot list the incidents: %w; name the daemon's directory with --directory or -c", err)
}

// noneSelected says what there is instead.
func noneSelected(all []store.Listed, directory string) string {
	if len(all) == 0 {
		return fmt.Sprintf("no incidents in %q", directory)
	}
	return fmt.Sprintf("no incident is selected: %q has %d, from %s to %s", directory, len(all), text.Cell(all[0].Time, 0), text.Cell(all[len(all)-1].Time, 0))
}

func findDirectory(cmd *cobra.Command, configPath string, daemon *control.Client) (string, error) {
	if configPath != "" {
		c, err := config.Load(configPath)
		if err != nil {
			return "", usageError{err}
		}
		return c.Directory, nil
	}
	status, err := daemon.Status(cmd.Context())
	switch {
	case err == nil:
		return status.Directory, nil
	case cmd.Flags().Changed("socket"): // the default directory may be another daemon's
		return "", fmt.Errorf("%w; without a daemon, use --directory or -c", err)
	}
	cmd.PrintErrln("rocecap: no daemon answers, so looking in", config.DefaultDirectory)
	return config.DefaultDirectory, nil
}
