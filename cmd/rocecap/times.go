package main

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/cli/read"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

const timesHelp = `Text gives local time (TZ sets the zone), and JSON gives UTC. --since and --until take:
  2026-01-31T14:05:09.5Z    with a zone of its own
  '2026-01-31 14:05:09.5'   local time, as the text prints it, with or without the zone's name
  14:05:09.5                local time, on the one day on which the input has it
  -10m, '10m ago'           before now
  +1.5s                     from the first frame
  @1769868309.5             Unix time`

func parseMoment(text string) (moment.Moment, error) { return moment.Parse(text, time.Local) }

func parseAgo(text string) (moment.Moment, error) { return moment.ParseAgo(text, time.Now()) }

// noteUnknownZone tells of a TZ that the runtime has silently taken for UTC, such as a mistyped name or a POSIX rule.
func noteUnknownZone(cmd *cobra.Command) {
	if zone := strings.TrimPrefix(os.Getenv("TZ"), ":"); time.Local.String() == "UTC" && !slices.Contains([]string{"", "UTC", "UTC0", "GMT0"}, zone) {
		cmd.PrintErrf("rocecap: TZ is %s, which is no zone of this host, so times are in UTC: use a name such as Europe/Berlin\n", text.Quote(zone))
	}
}

// addTimeFlags adds --since and --until. does starts their help.
func addTimeFlags(cmd *cobra.Command, times *moment.Range, does string, parse func(string) (moment.Moment, error)) {
	cmd.Flags().Var(parsed(&times.Since, parse, "TIME", ""), "since", does+" at or after this time")
	cmd.Flags().Var(parsed(&times.Until, parse, "TIME", ""), "until", does+" at or before this time")
}

// noteUnsigned tells what 10m means for a directory, where it is easily taken for ten minutes ago.
func noteUnsigned(cmd *cobra.Command, times moment.Range, paths []string) {
	isDirectory := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	}
	if typed := times.Unsigned(); typed != "" && slices.ContainsFunc(paths, isDirectory) {
		cmd.PrintErrf("rocecap: %s counts from the first frame, as +%[1]s does; for that long ago, write -%[1]s\n", typed)
	}
}

// asUsage marks the faults of a command line that only its input shows.
func asUsage(err error) error {
	if errors.Is(err, moment.ErrUnclear) || errors.Is(err, recordings.ErrNoTable) || errors.Is(err, read.ErrOverwrite) {
		return usageError{err}
	}
	return err
}
