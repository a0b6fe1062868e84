package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
)

const readFileFlag = "read-file"

// acceptTcpdumpHabits gives capture, read and analyze the flags and the order of arguments that tcpdump's users type.
func acceptTcpdumpHabits(root *cobra.Command) {
	root.Example += "  rocecap -i eth2 udp port 4791    (flags alone work as in tcpdump: they capture, or with -r read)"
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "read":
			acceptReadsLayout(cmd)
			fallthrough
		case "analyze":
			takeFilterAfterFiles(cmd)
			fallthrough
		case "capture":
			addNeedlessFlags(cmd.Flags())
			cmd.SetFlagErrorFunc(explainForeignFlag)
		}
	}
}

// impliedCommand returns the arguments with the subcommand that their flags imply. Flags without a subcommand are those
// of capture, and capture with -r is read.
func impliedCommand(args []string) []string {
	if len(args) == 0 {
		return args
	}
	rest := args[1:]
	if first := args[0]; first != "capture" {
		if len(first) < 2 || first[0] != '-' || first == "--" || isForRoot(args) {
			return args
		}
		rest = args
	}
	flags := captureCommand().Flags()
	addNeedlessFlags(flags)
	flags.SetOutput(io.Discard)
	flags.BoolP("help", "h", false, "")
	flags.ParseErrorsAllowlist.UnknownFlags = true
	command := "capture"
	_ = flags.ParseAll(rest, func(flag *pflag.Flag, _ string) error { // The command tells of any mistake.
		if flag.Name == readFileFlag {
			command = "read"
		}
		return nil
	})
	return append([]string{command}, rest...)
}

// isForRoot reports whether arguments that start with a flag ask for the help or the version, or name a subcommand later.
func isForRoot(args []string) bool {
	if slices.Contains([]string{"-h", "--help", "--version"}, args[0]) || len(args) == 1 && args[0] == "-v" {
		return true
	}
	root := rootCommand()
	cmd, _, err := root.Find(args)
	if err != nil || cmd == root {
		return false
	}
	// The word is no subcommand if it is a flag's value, as in "-nr demo", or part of a filter.
	before := args[max(slices.Index(args, cmd.Name())-1, 0)]
	return !valueCluster.MatchString(before)
}

// valueCluster matches short flags of which the last takes a name.
var valueCluster = regexp.MustCompile(`^-[a-zA-Z]+[riw]$`)

// takeFilterAfterFiles adds -r, and hands a filter among the arguments to the flag "filter".
func takeFilterAfterFiles(cmd *cobra.Command) {
	named := cmd.Flags().StringArrayP(readFileFlag, "r", nil, "read this `FILE`, as if it were an argument")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths, words := splitFilter(*named, args)
		if len(words) > 0 {
			if cmd.Flags().Changed("filter") {
				return usageError{errTwoFilters(words)}
			}
			if err := cmd.Flags().Set("filter", strings.Join(words, " ")); err != nil {
				return usageError{err}
			}
		}
		return run(cmd, paths)
	}
}

func errTwoFilters(words []string) error {
	return fmt.Errorf(`there is a filter in -f, and another in %s: join them with "and" in one place`, text.Quote(strings.Join(words, " ")))
}

var captureName = regexp.MustCompile(`(?i)^[^@]*\.(p?cap(ng)?\d*|gz|zst)$`)

// splitFilter tells the files among the arguments from the words of a filter that follows them. A name that is neither
// counts as a file, so that it gets "no such file".
func splitFilter(named, args []string) (paths, words []string) {
	// From firstWord on, no argument has a capture's name. Unless one is missing, all are files, whatever they spell.
	firstWord, lastMissing := 0, -1
	if len(named) == 0 {
		firstWord = 1
	}
	for i, arg := range args {
		if captureName.MatchString(arg) || arg == "-" {
			firstWord = i + 1
		} else if _, err := os.Lstat(arg); err != nil || len(named) > 0 {
			lastMissing = i
		}
	}
	for i := firstWord; i <= lastMissing; i++ {
		// Three words are enough to tell.
		if filter.Resembles(strings.Join(args[i:min(i+3, len(args))], " ")) {
			return slices.Concat(named, args[:i]), args[i:]
		}
	}
	return slices.Concat(named, args), nil
}

// listPlaces prints what -i takes, in the form of "tcpdump -D".
func listPlaces(w io.Writer) error {
	places, err := source.Places()
	var list strings.Builder
	for i, place := range places {
		fmt.Fprintf(&list, "%d.%s\n", i+1, text.Line(place.Name+" "+place.About))
	}
	_, writeErr := io.WriteString(w, list.String())
	return errors.Join(err, writeErr)
}
