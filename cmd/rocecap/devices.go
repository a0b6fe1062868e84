package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/inventory"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/rdma"
)

func devicesCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the RDMA devices, their ports, netdevs and GIDs, and how each would be captured",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := rdma.Devices()
			if err != nil {
				return err
			}
			if len(found) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "rocecap:", inventory.NoDevices)
			}
			for _, device := range found {
				for _, skipped := range device.Skipped {
					fmt.Fprintln(cmd.ErrOrStderr(), "rocecap: skipped", plaintext.Line(skipped))
				}
			}
			devices := inventory.Describe(found, source.Choose)
			if asJSON {
				return inventory.WriteJSON(cmd.OutOrStdout(), devices)
			}
			return inventory.WriteDevices(cmd.OutOrStdout(), devices)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
