package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
)

// withJSON adds the flag that show obeys.
func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool { return flagText(cmd, "json") == "true" }

// show prints a command's result with writeText, or as JSON.
func show[T any](cmd *cobra.Command, result T, writeText func(io.Writer, T) error) error {
	if wantsJSON(cmd) {
		return text.WriteJSON(cmd.OutOrStdout(), result)
	}
	return writeText(cmd.OutOrStdout(), result)
}

// showList is show for a list, which in JSON is an array even if it is empty.
func showList[T any](cmd *cobra.Command, list []T, writeText func(io.Writer, []T) error) error {
	return show(cmd, append([]T{}, list...), writeText)
}

// checkWrite checks -w and --format. Without --format, it sets the format by the path's extension.
func checkWrite(cmd *cobra.Command, path string, format *capfile.Format) error {
	switch {
	case path == "" && cmd.Flags().Changed("format"):
		return errors.New("--format is the format of a file: add -w FILE, or -w - for stdout")
	case path == "" && cmd.Flags().Changed("write"):
		return errors.New("-w has an empty name: give a file, or - for stdout")
	case path == pipe.Stdout && console.IsTerminal(cmd.OutOrStdout()):
		return errors.New("-w - would write binary data to the terminal: pipe it to a program, or leave -w out for text")
	case !cmd.Flags().Changed("format"):
		*format = capfile.FormatOf(path)
	}
	return nil
}
