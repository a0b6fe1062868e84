package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/cli/check"
)

func checkCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "check [-c FILE]",
		Short: "Check a configuration, and say what it would do",
		Long: `Check a configuration, and say what each policy would do and the memory that it needs.

Every mistake is listed with its line and key, and the exit status is then 2. Nothing on the
host is changed, and only the ports' speeds and MTUs are read. Devices, counters and folders are
checked only by 'rocecap run'.`,
		Example: "  rocecap check -c /etc/rocecap/config.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected %q: name the file with -c", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := config.Load(path)
			if err != nil {
				return usageError{err}
			}
			for _, warning := range c.Warnings {
				cmd.PrintErrln("rocecap: warning:", warning)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), c.Summary(check.Host(c)))
			return err
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", config.DefaultFile, "the configuration `FILE`: YAML, TOML or JSON")
	return cmd
}
