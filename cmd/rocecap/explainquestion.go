package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/explain"
	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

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
	case typed == "-":
		q.Log, err = readLog(cmd.InOrStdin(), "stdin", now)
		return q, err
	case len(args) == 0:
		if in := pipedLog(cmd, !q.At.IsZero()); in != nil {
			q.Log, err = readLog(in, "stdin", now)
		}
		return q, err
	case len(args) > 1 && !slices.ContainsFunc(args, func(arg string) bool { _, err := os.Stat(arg); return err != nil }):
		return q, usageError{fmt.Errorf("it takes one log, and these are %d files: join them, as in 'cat FILE... | rocecap explain'", len(args))}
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

// pipedLog returns stdin, or nil if that is a terminal or empty. With a time to go by it does not wait long,
// since ssh leaves a pipe open on which nothing comes.
func pipedLog(cmd *cobra.Command, hasTime bool) io.Reader {
	if info, err := os.Stdin.Stat(); err != nil || !info.Mode().IsRegular() && info.Mode()&fs.ModeNamedPipe == 0 {
		return nil
	}
	in, first := bufio.NewReader(os.Stdin), make(chan error, 1)
	go func() {
		_, err := in.Peek(1)
		first <- err
	}()
	var patience <-chan time.Time
	if hasTime {
		patience = time.After(2 * time.Second)
	}
	select {
	case err := <-first:
		if errors.Is(err, io.EOF) {
			return nil
		}
		return in
	case <-patience:
		cmd.PrintErrln("rocecap: nothing has come on stdin, so this is about the time alone: give - to wait for a log")
		return nil
	}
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
