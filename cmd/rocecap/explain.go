package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/explain"
	"github.com/rocecap/rocecap/internal/text"
)

// errUnexplained gives exitUnexplained, and is not printed.
var errUnexplained = errors.New("nothing explains it")

type explainFlags struct {
	fleet                       fleetFlags
	daemon                      control.Client
	directory, at, page, folder string
	local                       bool
	wait                        time.Duration
}

func explainCommand() *cobra.Command {
	f := explainFlags{wait: 10 * time.Second}
	cmd := withJSON(&cobra.Command{
		Use:   "explain [ID | TEXT | FILE | -]",
		Short: "Go from an error in a job's log, or a time, to the incident and its story",
		Long: `Find the incident behind an error, and give its verdict and story. It takes an incident's ID, a time,
a pasted error, or a whole log as a file or on stdin. With none of these it explains the latest incident.

Without an incident it uses the recordings, the QP journal and the timeline, or says what was not being kept.
The daemon's directory is found as for 'rocecap incidents'. With a fleet, the other end is fetched too.
It exits 3 if nothing explains the error, or if several incidents fit equally well.`,
		Example: `  rocecap explain slurm-4711.out
  dmesg -T | rocecap explain
  rocecap explain --at 14:05 --html report.html`,
		RunE: f.run,
	})
	f.fleet.add(cmd)
	cmd.PersistentFlags().Lookup("config").Usage = "take the directory, the socket and the fleet from this configuration `FILE`"
	flags := cmd.Flags()
	flags.StringVar(&f.at, "at", "", "when it was, as a `TIME` such as 14:05, '2026-01-31 14:05:09' or 10m (ago)")
	flags.StringVar(&f.directory, "directory", "", "the daemon's directory, at `PATH`")
	flags.StringVar(&f.page, "html", "", "also write a self-contained page to this `FILE`")
	flags.StringVarP(&f.folder, "output", "o", "", "keep the captures from the fleet in this `FOLDER`")
	flags.BoolVar(&f.local, "local", false, "do not ask the fleet")
	flags.Var(parsed(&f.wait, text.ParseSeconds, "DURATION", "10s"), "wait", "how long to wait for an end that is still on its way, or 0")
	cmd.MarkFlagsMutuallyExclusive("local", "url")
	return withDaemon(cmd, &f.daemon, 10*time.Second)
}

func (f *explainFlags) run(cmd *cobra.Command, args []string) error {
	// --timeout is for each call to the daemon, and a log on stdin may take longer.
	deadline, _ := cmd.Context().Deadline()
	timeout := time.Until(deadline)
	cmd.SetContext(context.WithoutCancel(cmd.Context()))
	question, err := f.question(cmd, args)
	if err != nil {
		return err
	}
	sources, err := f.sources(cmd, timeout, question.Path != "")
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	if sources.Fleet != nil {
		defer sources.Fleet.Client.Close()
		if sources.Fleet.Folder, sources.Fleet.Keep = f.folder, true; f.folder == "" {
			if sources.Fleet.Folder, err = os.MkdirTemp("", "rocecap-explain-"); err != nil {
				return fmt.Errorf("%w; name a folder for the fleet's captures with -o", err)
			}
			defer func() { _ = os.RemoveAll(sources.Fleet.Folder) }() // What is left is private, and in the temporary folder.
			sources.Fleet.Keep, ctx = false, untilInterrupted(cmd)
		}
	}
	answer, err := explain.Run(ctx, question, sources)
	if err != nil {
		return err
	}
	var pageErr error
	if f.page != "" {
		pageErr = answer.SavePage(f.page)
	}
	err = pipe.UnlessClosed(show(cmd, answer, func(w io.Writer, a *explain.Answer) error { return a.WriteText(w) }))
	if err = cmp.Or(err, pageErr); err == nil && !answer.Explained() {
		return errUnexplained
	}
	return err
}

// sources finds the directory, the daemon and the fleet. A fleet that does not answer leaves the directory.
func (f *explainFlags) sources(cmd *cobra.Command, timeout time.Duration, hasFile bool) (s explain.Sources, err error) {
	named := cmd.Flags().Changed
	if s.Directory = f.directory; named("config") {
		if s.Config, err = config.Load(f.fleet.path); err != nil {
			return s, usageError{err}
		}
		if s.Directory = cmp.Or(s.Directory, s.Config.Directory); !named("socket") {
			f.daemon.Socket = s.Config.Socket
		}
	}
	// The default daemon and its fleet have nothing to do with files that were named by themselves.
	if s.Directory == "" && !hasFile || named("config") || named("socket") {
		if err := f.findDaemon(cmd, timeout, &s); err != nil {
			return s, err
		}
	}
	if f.local || f.fleet.urls == "" && (s.Config == nil || s.Config.Fleet == nil) {
		return s, nil
	}
	settings, err := f.fleet.settings(cmd)
	if err != nil {
		return s, usageError{err}
	}
	switch client, err := fleet.Dial(settings); {
	case err == nil:
		waiting := func(who string) { cmd.PrintErrf("rocecap: waiting up to %v for %s\n", f.wait, who) }
		s.Fleet = &explain.Fleet{Client: client, Wait: f.wait, Waiting: waiting}
	case s.Directory == "" && !hasFile:
		return s, err
	default:
		s.FleetError = err
	}
	return s, nil
}

// findDaemon adds the directory, the daemon that writes to it, and the configuration that it has or would have.
func (f *explainFlags) findDaemon(cmd *cobra.Command, timeout time.Duration, s *explain.Sources) (err error) {
	whole := cmd.Context()
	ctx, cancel := context.WithTimeout(whole, timeout)
	defer cancel()
	status, silent := f.daemon.Status(ctx)
	if _, absent := os.Stat(config.DefaultDirectory); s.Directory == "" && silent != nil && absent != nil && f.fleet.urls != "" && !cmd.Flags().Changed("socket") {
		return nil // This machine only looks at the fleet.
	}
	if s.Directory == "" {
		cmd.SetContext(ctx)
		defer cmd.SetContext(whole)
		if s.Directory, err = findDirectory(cmd, "", &f.daemon); err != nil {
			return err
		}
	}
	if silent == nil && samefile.Paths(s.Directory, status.Directory) {
		s.Daemon = &explain.Daemon{Client: f.daemon, Status: status, Timeout: timeout}
	}
	if s.Config != nil || s.Daemon == nil && f.directory != "" {
		return nil
	}
	if s.Daemon != nil {
		f.fleet.path = status.Config
	}
	if s.Config, err = config.Load(f.fleet.path); err != nil && s.Daemon != nil && status.Fleet != nil && !f.local && f.fleet.urls == "" {
		s.FleetError = err
	}
	return nil
}
