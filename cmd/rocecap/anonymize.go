package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/anonymize"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/cli/read"
	"github.com/rocecap/rocecap/internal/text"
)

// shownPairs is how much of the mapping goes to stderr without --mapping.
const shownPairs = 30

// anonymizing is what --anonymize adds to a run of read.
type anonymizing struct {
	wanted               bool
	keyPath, mappingPath string
	messages             io.Writer
	// check refuses files that would overwrite one another.
	check func() error
	// anonymizer is nil until the output is made, so that a run which fails before that makes no key.
	anonymizer *anonymize.Anonymizer
	mapping    *os.File
}

// addAnonymizeFlags also wraps the command's RunE, which must be set.
func addAnonymizeFlags(cmd *cobra.Command, job *read.Job) {
	var a anonymizing
	flags := cmd.Flags()
	flags.BoolVar(&a.wanted, "anonymize", false, "as --headers-only, and also replace addresses and names and leave out free text, as for a vendor")
	flags.StringVar(&a.keyPath, "key", "", "anonymize with the key in this `FILE`, which is created if missing, so that two ends get the same mapping")
	flags.StringVar(&a.mappingPath, "mapping", "", "write what each stand-in stands for to this `FILE`, instead of to stderr")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.check = func() error { return a.checkFlags(cmd, job.Write, args) }
		if err := a.check(); err != nil {
			return usageError{err}
		}
		if a.wanted {
			a.messages, job.HeadersOnly, job.Pauses, job.Anonymize = cmd.ErrOrStderr(), true, true, a.create
		}
		// A damaged input still leaves a file, which needs its mapping.
		return errors.Join(run(cmd, args), a.tellMapping())
	}
}

func (a *anonymizing) checkFlags(cmd *cobra.Command, output string, inputs []string) error {
	if a.wanted && !cmd.Flags().Changed("write") {
		return errors.New("--anonymize makes a new file: add -w FILE")
	}
	for _, flag := range []string{"key", "mapping"} {
		switch path := flagText(cmd, flag); {
		case !cmd.Flags().Changed(flag):
		case !a.wanted:
			return fmt.Errorf("--%s is for an anonymized file: add --anonymize", flag)
		case path == "" || path == pipe.Stdout:
			return fmt.Errorf("--%s needs the name of a file", flag)
		case samefile.Paths(path, output):
			return fmt.Errorf("-w and --%s name the same file, %s: write the capture to another", flag, text.Quote(path))
		case flag == "mapping" && a.keyPath != "" && samefile.Paths(path, a.keyPath):
			return fmt.Errorf("--mapping would destroy the key %s: write it to another file", text.Quote(path))
		default:
			for _, input := range inputs {
				if input != capfile.Stdin && samefile.Paths(path, input) {
					return fmt.Errorf("--%s names the input %s: give it a file of its own", flag, text.Quote(input))
				}
			}
		}
	}
	return nil
}

func (a *anonymizing) create(h capfile.Header, create excerpt.Create) (excerpt.Writer, error) {
	key := anonymize.RandomKey()
	if a.keyPath != "" {
		var created bool
		var err error
		if key, created, err = anonymize.OpenKey(a.keyPath); err != nil {
			return nil, usageError{err}
		}
		if created {
			fmt.Fprintf(a.messages, "rocecap: created the key file %s: copy it to the other end for the same mapping, and never send it with the capture\n",
				text.Line(a.keyPath))
		}
	}
	if a.mappingPath != "" { // A wrong path must show before the work is done.
		var err error
		if a.mapping, err = os.OpenFile(a.mappingPath, os.O_WRONLY|os.O_CREATE, 0o600); err != nil {
			return nil, usageError{fmt.Errorf("cannot write the mapping: %w", err)}
		}
	}
	// Only now does it show if one name is a link to a file that has just been made.
	if err := a.check(); err != nil {
		return nil, usageError{err}
	}
	anonymizer := anonymize.New(key)
	w, err := anonymizer.Create(h, create)
	if err == nil {
		a.anonymizer = anonymizer
	}
	return w, err
}

func (a *anonymizing) tellMapping() error {
	if a.anonymizer == nil {
		return nil
	}
	pairs := a.anonymizer.Mapping()
	if a.mapping == nil {
		a.showMapping(pairs)
		return nil
	}
	if err := cmp.Or(replaceContent(a.mapping, anonymize.Table(pairs, "")), a.mapping.Close()); err != nil {
		a.showMapping(pairs)
		return fmt.Errorf("the capture is written, but its mapping is not: %w", err)
	}
	return nil
}

// replaceContent also makes a file private. One that is a device, a FIFO, stdout or stderr is only written to.
func replaceContent(file *os.File, content string) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	isOutput := slices.ContainsFunc([]*os.File{os.Stdout, os.Stderr}, func(output *os.File) bool {
		other, err := output.Stat()
		return err == nil && os.SameFile(info, other)
	})
	switch {
	case isOutput && info.Mode().IsRegular():
		_, err = file.Seek(0, io.SeekEnd)
	case info.Mode().IsRegular():
		_ = file.Chmod(0o600) // Not every file system has modes.
		err = file.Truncate(0)
	}
	if err == nil {
		_, err = file.WriteString(content)
	}
	return err
}

func (a *anonymizing) showMapping(pairs []anonymize.Pair) {
	if len(pairs) == 0 {
		return
	}
	shown := pairs[:min(len(pairs), shownPairs)]
	fmt.Fprintf(a.messages, "rocecap: keep this to yourself, to read the answer by:\n%s", anonymize.Table(shown, "  "))
	switch more := len(pairs) - len(shown); {
	case more > 0 && a.keyPath == "":
		fmt.Fprintf(a.messages, "  and %d more. The key was not kept: to have them all, make the file again with --mapping FILE\n", more)
	case more > 0:
		fmt.Fprintf(a.messages, "  and %d more: to have them all, run this again with --mapping FILE\n", more)
	}
}
