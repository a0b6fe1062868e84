package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/annotate"
	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
)

type analyzeFlags struct {
	analyze.Options
	asJSON, all                 bool
	page, annotated, filterText string
}

func analyzeCommand() *cobra.Command {
	var f analyzeFlags
	cmd := &cobra.Command{
		Use:     "analyze FILE|DIRECTORY...",
		Aliases: []string{"analyse"},
		Short:   "Say what went wrong in a capture",
		Long: `Follow each connection of a capture and say what went wrong, verdict first.
Several files are merged by time, and - is stdin. A directory stands for the captures in it and
its subfolders, as does the daemon's. It exits 0 whatever it finds.

` + timesHelp,
		Example: `  rocecap analyze out.pcapng
  rocecap analyze /var/lib/rocecap --since -10m -f 'gid 192.0.2.2'
  rocecap analyze client.pcapng --peer server.pcapng --html report.html
  rocecap analyze out.pcapng --annotate findings.pcapng && wireshark findings.pcapng`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			f.Paths = paths
			if err := f.check(cmd); err != nil {
				return usageError{err}
			}
			noteUnsigned(cmd, f.Times, paths)
			debug.SetGCPercent(tightGCPercent)
			found, err := analyze.Run(f.Options)
			if found == nil {
				return asUsage(err)
			}
			var copyErr error
			if f.annotated != "" {
				copyErr = annotate.Save(f.annotated, found)
			}
			return cmp.Or(pipe.UnlessClosed(f.write(cmd, found, err == nil)), err, copyErr)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.filterText, "filter", "f", "", "analyze only the frames that match this `FILTER`")
	addTimeFlags(cmd, &f.Times, "analyze only the frames", parseMoment)
	flags.BoolVar(&f.asJSON, "json", false, "print JSON instead of text")
	flags.StringVar(&f.page, "html", "", "also write a self-contained page to this `FILE`, or with - to stdout instead")
	flags.StringArrayVar(&f.Peer, "peer", nil, "the other end's capture `FILE` or directory, to tell which direction lost frames; may be repeated")
	flags.BoolVar(&f.MPI, "mpi", false, "decode Open MPI's messages, over UCX and over TCP")
	flags.StringVar(&f.annotated, "annotate", "", "also write the capture to this pcapng `FILE`, with each finding as a comment on its frames")
	flags.BoolVar(&f.all, "all", false, "list every finding and connection in the text")
	return cmd
}

func (f *analyzeFlags) check(cmd *cobra.Command) (err error) {
	inputs := slices.Concat(f.Paths, f.Peer)
	switch {
	case len(f.Paths) == 0:
		return errors.New("nothing to analyze: name a capture file or a directory, or - for stdin")
	case len(f.Peer) > 0 && slices.Contains(inputs, "-"):
		return errors.New("--peer reads the files more than once: save stdin to a file first")
	case cmd.Flags().Changed("annotate") && (f.annotated == "" || f.annotated == pipe.Stdout):
		return errors.New("--annotate needs the name of a file, since stdout takes the analysis")
	case f.annotated != "" && slices.Contains(inputs, "-"):
		return errors.New("--annotate reads the files twice: save stdin to a file first")
	case f.annotated != "" && (f.annotated == f.page || samefile.Paths(f.annotated, f.page)):
		return errors.New("--annotate and --html name the same file: give each its own")
	case f.page == pipe.Stdout && f.asJSON:
		return errors.New("--json and --html - would both go to stdout: give --html a file")
	}
	if f.Filter, err = parseFilter(cmd, f.filterText); err != nil {
		return err
	}
	if err := f.Times.Check(); err != nil {
		return err
	}
	if exists(f.page) || exists(f.annotated) { // It may be a capture in one of the directories.
		if found, err := recordings.Find(inputs); err == nil {
			inputs = append(inputs, found.Paths()...)
		}
	}
	for _, input := range inputs {
		if input == "-" {
			input = "/dev/stdin"
		}
		if f.page != "" && samefile.Paths(f.page, input) {
			return fmt.Errorf("--html would overwrite the capture %q: give the page a name of its own", input)
		}
		if f.annotated != "" && samefile.Paths(f.annotated, input) {
			return fmt.Errorf("--annotate would overwrite the capture %q: give the copy a name of its own", input)
		}
		if info, err := os.Stat(input); err == nil && f.annotated != "" && !info.Mode().IsRegular() && !info.IsDir() {
			return fmt.Errorf("--annotate reads the files twice, and %q is a pipe: save it to a file first", input)
		}
	}
	if f.page == pipe.Stdout {
		return nil
	}
	return html.CheckPath(f.page)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (f *analyzeFlags) write(cmd *cobra.Command, found *analyze.Report, whole bool) error {
	messages := console.New(cmd.ErrOrStderr())
	warnings := found.Warnings
	if !whole {
		warnings = warnings[:len(warnings)-1] // The last is the error, which main prints.
	}
	for _, warning := range warnings {
		messages.Line(warning)
	}
	if f.page == pipe.Stdout {
		return html.Write(cmd.OutOrStdout(), found)
	}
	if f.page != "" {
		if err := html.Save(f.page, found); err != nil {
			return err
		}
	}
	if f.asJSON {
		return text.WriteJSONLine(cmd.OutOrStdout(), found)
	}
	return found.WriteText(cmd.OutOrStdout(), f.all)
}
