package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/cli/read"
	"github.com/rocecap/rocecap/internal/text"
)

func readCommand() *cobra.Command {
	var job read.Job
	var filterText string
	cmd := &cobra.Command{
		Use:   "read FILE|DIRECTORY... [flags]",
		Short: "Decode capture files, or select frames from them into a new one",
		Long: `Decode the RoCE frames of capture files, or select some into a new file.

Files are pcap or pcapng, plain, gzip or zstd; - is stdin. Several are merged by time.
A directory stands for the captures in it and its subfolders, as does the daemon's.
Filters are those of 'rocecap capture'. lqpn, pid and comm need a file with a QP table.

` + timesHelp,
		Example: `  rocecap read run.pcapng -f 'nak or rnr or cm'
  rocecap read run.pcapng --json | jq 'select(.icrc == "bad")'
  rocecap read /var/lib/rocecap --since '2026-01-31 14:05' --until 14:08
  rocecap read a.pcapng b.pcap.zst -f 'qpn 0x12,0x13' --since +2s -w part.pcapng`,
		RunE: func(cmd *cobra.Command, args []string) error {
			job.Paths, job.Output, job.Messages = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
			if err := completeRead(&job, cmd, filterText); err != nil {
				return usageError{err}
			}
			noteUnsigned(cmd, job.Times, args)
			return pipe.UnlessClosed(asUsage(job.Run()))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&filterText, "filter", "f", "", "select the frames that match this `FILTER`")
	addTimeFlags(cmd, &job.Times, "select frames", parseMoment)
	flags.VarP(parsed(&job.Limit, text.ParseCount, "N", ""), "count", "c", "stop after this many selected frames")
	flags.BoolVar(&job.JSON, "json", false, "print a line of JSON for each frame")
	flags.StringVarP(&job.Write, "write", "w", "", "write the selection to this `FILE`, or with - to stdout")
	flags.Var(parsed(&job.Format, capfile.ParseFormat, "NAME", ""), "format", "pcapng or pcap (default by extension, else pcapng)")
	flags.BoolVar(&job.HeadersOnly, "headers-only", false, "leave payload, keys, memory addresses and unrelated QPs out of the file, as before sharing it")
	addAnonymizeFlags(cmd, &job)
	flags.BoolVar(&job.NoContext, "no-context", false, "leave out the CM messages that were not selected")
	return cmd
}

// completeRead adds what depends on more than one flag, and checks the whole.
func completeRead(job *read.Job, cmd *cobra.Command, filterText string) (err error) {
	if err := checkWrite(cmd, job.Write, &job.Format); err != nil {
		return err
	}
	switch {
	case len(job.Paths) == 0:
		return errors.New("nothing to read: name a capture file or a directory, or - for stdin")
	case job.Write == "" && job.HeadersOnly:
		return errors.New("--headers-only cuts the frames of a new file: add -w FILE")
	case job.Write != "" && job.JSON:
		return errors.New("-w writes a capture file and --json prints: choose one, and save JSON with > FILE")
	}
	if job.Filter, err = parseFilter(cmd, filterText); err != nil {
		return err
	}
	return job.Check()
}
