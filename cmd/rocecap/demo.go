package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/demo"
	"github.com/rocecap/rocecap/internal/cli/pipe"
)

func demoCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Capture and diagnose a generated conversation with a lost frame; needs root and no hardware",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" || path == pipe.Stdout {
				return usageError{errors.New("the demo prints to stdout and writes a file: give -w a file name")}
			}
			return demo.Run(cmd.Context(), path, cmd.OutOrStdout(), console.New(cmd.ErrOrStderr()))
		},
	}
	cmd.Flags().StringVarP(&path, "write", "w", "rocecap-demo.pcapng", "write the capture to this `FILE`, and an HTML report beside it")
	return cmd
}
