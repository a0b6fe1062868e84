package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/doctor"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	var devices, netdevs []string
	cmd := &cobra.Command{
		Use:   "doctor [flags] [DEVICE[:PORT] | NETDEV]...",
		Short: "Check what can be captured here, and say what to do where nothing can",
		Long: `Check each source on each RDMA port, or on the targets that are named.
Without --probe, this attaches nothing, sets no flag and creates no flow.

  works     --probe opened it
  ready     nothing known is in the way
  blind     it would run, but cannot see the port's own RDMA
  blocked   it cannot be opened; the line gives the cause and the remedy
  absent    the target has no such thing

The exit status is 1 if a named target cannot be captured, or with no names, if none can.`,
		Example: `  rocecap doctor
  rocecap doctor --probe mlx5_0`,
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Targets = slices.Concat(devices, netdevs, args)
			if options.Force && !options.Probe {
				return usageError{errors.New("--force says what --probe may open: add --probe")}
			}
			options.Announce = func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), text.Line(line)) }
			report, err := doctor.Examine(untilInterrupted(cmd), options)
			if err != nil {
				return err
			}
			return cmp.Or(pipe.UnlessClosed(show(cmd, report, doctor.WriteText)), report.Err())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&devices, "device", "d", nil, "check this `DEVICE[:PORT]`; may be repeated")
	flags.StringArrayVarP(&netdevs, "interface", "i", nil, "check this `NETDEV`; may be repeated")
	flags.BoolVar(&options.Probe, "probe", false, "really open and close each source that is safe to open")
	flags.BoolVar(&options.Force, "force", false, "probe XDP even where a drop of the carrier could break connections")
	flags.VarP(parsed(&options.BufferSize, text.ParseSize, "SIZE", "48MiB"), "buffer", "B", "check for a capture with this buffer")
	return withJSON(cmd)
}
