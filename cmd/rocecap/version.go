package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/internal/version"
)

func versionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "version",
		Short: "Show the version and commit, and whether the verbs source is built in",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wantsJSON(cmd) {
				return text.WriteJSONLine(cmd.OutOrStdout(), thisBuild())
			}
			_, err := fmt.Fprint(cmd.OutOrStdout(), thisBuild().Text())
			return err
		},
	})
}

// versionTemplate makes --version say what the command does.
func versionTemplate() string { return fmt.Sprintf("{{%q}}", thisBuild().Text()) }

func thisBuild() version.Build { return version.Describe(verbs.BuiltIn()) }
