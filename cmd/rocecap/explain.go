package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/explain"
	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/moment"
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

func (f *explainFlags) question(cmd *cobra.Command, args []string) (q explain.Question, err error) {
	now, typed := time.Now(), strings.TrimSpace(strings.Join(args, " "))
	if err := f.checkPage(typed); err != nil {
		return q, usageError{err}
	}
	if cmd.Flags().Changed("at") {
		if q.At, q.Precision, err = parseAt(f.at, now); err != nil {
			return q, usageError{fmt.Errorf("--at: %w", err)}
		}
	}
	at, precision, notTime := parseAt(typed, now)
	_, notFile := os.Stat(typed)
	switch {
	case typed == "-" || len(args) == 0 && q.At.IsZero() && isPiped(os.Stdin):
		if q.Log, err = readLog(cmd.InOrStdin(), "stdin", now); len(args) == 0 && q.Log != nil && q.Log.Lines == 0 {
			return explain.Question{}, nil
		}
		return q, err
	case len(args) == 0:
		return q, nil
	case explain.IsIncidentFile(typed) && notFile != nil && filepath.Base(typed) == typed:
		q.ID = strings.TrimSuffix(typed, filepath.Ext(typed))
	case explain.IsIncidentFile(typed):
		q.Path = typed
	case notFile == nil:
		q.Log, err = readLogFile(typed, now)
		return q, err
	case explain.MayBeID(typed):
		q.ID = typed
	case notTime == nil && strings.ContainsFunc(typed, func(r rune) bool { return r < '0' || r > '9' }):
		if q.At.IsZero() {
			return explain.Question{At: at, Precision: precision}, nil
		}
	default:
		if q.Log, err = readLog(strings.NewReader(typed), text.Quote(typed), now); err != nil && typed != "" && !strings.ContainsAny(typed, " \n") {
			err = usageError{fmt.Errorf("%s is no file, ID, time or error that is known: see 'rocecap explain --help'", text.Quote(typed))}
		}
		return q, err
	}
	if !q.At.IsZero() {
		return q, usageError{fmt.Errorf("%s already says when it was: leave out --at", text.Quote(typed))}
	}
	return q, nil
}

func (f *explainFlags) checkPage(input string) error {
	switch {
	case f.page == "":
		return nil
	case f.page == pipe.Stdout:
		return errors.New("--html takes a file, as the answer goes to stdout")
	case samefile.Paths(f.page, input) || samefile.Paths(f.page, "/dev/stdin"):
		return fmt.Errorf("--html would overwrite the input %q: give the page a name of its own", f.page)
	case explain.IsIncidentFile(f.page):
		return fmt.Errorf("--html would overwrite the incident %q: give the page a name of its own", f.page)
	}
	return html.CheckPath(f.page)
}

var (
	toTheSecond = regexp.MustCompile(`\d:\d\d:\d\d|[Tt]\d{6}|\d ?m?s|^[@-]?\d+(\.\d*)?$`)
	toTheMinute = regexp.MustCompile(`\d:\d\d|\d ?m`)
	wholeDay    = regexp.MustCompile(`\d{4}[-/]`)
	toTheHour   = regexp.MustCompile(`\d ?h`)
)

// parseAt reads a past time, and judges from its form how exact it is.
func parseAt(s string, now time.Time) (at time.Time, precision time.Duration, err error) {
	at, err = moment.ParsePast(s, now)
	switch {
	case toTheSecond.MatchString(s):
		return at, time.Second, err
	case toTheMinute.MatchString(s):
		return at, time.Minute, err
	case toTheHour.MatchString(s):
		return at, time.Hour, err
	}
	if wholeDay.MatchString(s) {
		at = at.Add(12 * time.Hour)
	}
	return at, 12 * time.Hour, err
}

// isPiped reports whether a file is a pipe or a plain file, and not a terminal or /dev/null.
func isPiped(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && (info.Mode().IsRegular() || info.Mode()&fs.ModeNamedPipe != 0)
}

func readLogFile(path string, now time.Time) (*joblog.Log, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, usageError{fmt.Errorf("%q is a folder: name a log in it, or give the daemon's directory with --directory", path)}
	}
	if html.CheckPath(path) != nil {
		return nil, usageError{fmt.Errorf("%q is a capture or is compressed: 'rocecap analyze' takes a capture, and a log can be piped in through zcat", path)}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read from
	return readLog(file, fmt.Sprintf("%q", path), now)
}

// readLog also returns a log in which nothing was understood, beside the error.
func readLog(r io.Reader, name string, now time.Time) (*joblog.Log, error) {
	log, err := joblog.Read(r, now)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	if len(log.Clues) == 0 {
		return log, usageError{fmt.Errorf("%s has no error of %s: paste the line with the time, an address or a QPN, or give only --at", name, joblog.Programs)}
	}
	return log, nil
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
