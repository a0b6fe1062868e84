package main

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/manpage"
)

// manCommand is for packaging/stage. It is hidden, and so not promised.
func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man-pages DIRECTORY",
		Short:  "Write a man page for each command, dated SOURCE_DATE_EPOCH or else today",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			date := time.Now()
			if text := os.Getenv("SOURCE_DATE_EPOCH"); text != "" {
				seconds, err := strconv.ParseInt(text, 10, 64)
				if err != nil {
					return usageError{fmt.Errorf("SOURCE_DATE_EPOCH is %q: give a Unix time in seconds", text)}
				}
				date = time.Unix(seconds, 0)
			}
			return manpage.WriteAll(args[0], cmd.Root(), date)
		},
	}
}
