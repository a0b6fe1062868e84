package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/inventory"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

func devicesCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "devices",
		Short: "List the RDMA devices, their ports, netdevs and GIDs, and how each would be captured",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := rdma.Devices()
			if err != nil {
				return err
			}
			if len(found) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "rocecap:", source.NoDevices)
			}
			for _, device := range found {
				for _, skipped := range device.Skipped {
					fmt.Fprintln(cmd.ErrOrStderr(), "rocecap: skipped", text.Line(skipped))
				}
			}
			return showList(cmd, inventory.Describe(found), inventory.WriteDevices)
		},
	})
}
