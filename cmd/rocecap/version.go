package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/offload"
)

func versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the version and commit, and whether the verbs source is built in",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(thisBuild())
			}
			_, err := fmt.Fprint(cmd.OutOrStdout(), thisBuild().Text())
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// versionTemplate makes --version say what the command does.
func versionTemplate() string { return fmt.Sprintf("{{%q}}", thisBuild().Text()) }

func thisBuild() version.Build { return version.Describe(offload.VerbsBuiltIn()) }
