package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
)

func incidentsCommand() *cobra.Command {
	var daemon control.Client
	var directory, configPath string
	cmd := withJSON(&cobra.Command{
		Use:   "incidents [POLICY]",
		Short: "List the incidents with their verdicts, newest last",
		Long: `List the incidents with their verdicts, newest last. The daemon need not be running.

The directory is --directory, else that of the configuration -c, else that of the daemon
at --socket, else ` + config.DefaultDirectory + `.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if directory == "" {
				if directory, err = findDirectory(cmd, configPath, &daemon); err != nil {
					return err
				}
			}
			listed, err := store.Incidents(directory)
			switch {
			case errors.Is(err, os.ErrPermission):
				return fmt.Errorf("cannot list the incidents: %w; run as root", err)
			case err != nil:
				return fmt.Errorf("cannot list the incidents: %w; name the daemon's directory with --directory or -c", err)
			}
			if len(args) > 0 {
				if listed, err = store.OfPolicy(listed, directory, args[0]); err != nil {
					return usageError{err}
				}
			}
			if len(listed) == 0 && !wantsJSON(cmd) {
				fmt.Fprintf(cmd.ErrOrStderr(), "rocecap: no incidents in %q\n", directory)
			}
			return showList(cmd, listed, store.WriteText)
		},
	})
	cmd.Flags().StringVar(&directory, "directory", "", "the daemon's directory, at `PATH`")
	cmd.Flags().StringVarP(&configPath, "config", "c", "", "take the directory from this configuration `FILE`")
	return withDaemon(cmd, &daemon, 10*time.Second)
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
