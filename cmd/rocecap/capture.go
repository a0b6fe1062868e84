package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/capture"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/daemon/rotate"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

var capturingKinds = slices.DeleteFunc(slices.Clone(source.Kinds), func(kind string) bool { return kind == string(source.None) })

func captureCommand() *cobra.Command {
	job := capture.Job{Request: source.Request{Selections: make([]source.Selection, 1)}}
	var devices source.Devices
	var list bool
	cmd := &cobra.Command{
		Use:   "capture {-d DEV[:PORT] | -i NETDEV} [flags] [FILTER]",
		Short: "Capture RoCE frames to a file, or print a line for each",
		Long: `Capture RoCE frames in both directions, to a file or as a line for each.

A filter joins these tests with and, or, not and parentheses:
  qpn 0x12,19,100-200   qpn @FILE   [src|dst] gid ADDRESS[/LENGTH]
  op send,write,read,atomic,ack   op 0x81   nak   rnr   cnp   cm   ce
  v1   v2   vlan [N]   dscp N   pkey N   psn N[-M]   [src|dst] lid N
  udp port 4791   ip   ip6   [src|dst] net ADDRESS/LENGTH   (as in tcpdump)
  pfc                             (pause frames, which no other test selects)
  lqpn N   pid N   comm NAME      (both directions of this host's QPs)`,
		Example: `  rocecap capture -i eth2 -w out.pcapng 'gid 192.0.2.1 and qpn 0x12,0x13'
  rocecap capture -d mlx5_0 -w job.pcapng 'pid 4242'
  rocecap capture -d all -s headers -w rails.pcapng
  rocecap capture -i any -C 100 -W 10 -w ring.pcapng
  rocecap capture -i eth2 'nak or rnr or cm'
  rocecap capture -i eth2 -s headers -w - | wireshark -k -i -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if list {
				return pipe.UnlessClosed(listPlaces(cmd.OutOrStdout()))
			}
			if err := completeJob(&job, devices, cmd, args); err != nil {
				return usageError{err}
			}
			var hasAny bool
			var err error
			if job.Request.Targets, hasAny, err = source.SplitInterfaces(job.Request.Targets); err != nil {
				return err
			}
			if err := checkDisturbance(&job.Request, hasAny); err != nil {
				return usageError{err}
			}
			targets, matched, err := devices.Targets()
			if err != nil {
				return err
			}
			job.Request.Targets, job.Request.Optional = append(job.Request.Targets, targets...), matched
			if hasAny {
				if err := job.Request.AddAny(); err != nil {
					return err
				}
			}
			ctx := untilInterrupted(cmd)
			session, err := capture.Start(ctx, job)
			if errors.Is(err, rotate.ErrTooSmall) {
				return usageError{err}
			} else if err != nil {
				return pipe.UnlessClosed(err)
			}
			_, err = session.Run(ctx)
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.VarP(devicesFlag{&devices}, "device", "d", "capture on these RDMA devices: `DEV[:PORT]`, a glob, a list or all; may be repeated")
	flags.StringArrayVarP(&job.Request.Targets, "interface", "i", nil, "capture on this `NETDEV`, or on any; may be repeated")
	flags.BoolVarP(&list, "list-interfaces", "D", false, "list the RDMA ports and netdevs, with numbers that -i takes")
	flags.StringVarP(&job.Path, "write", "w", "", "write to this `FILE`, or with - to stdout")
	addRotationFlags(flags, &job.Rotation)
	flags.StringArrayP(readFileFlag, "r", nil, "read this `FILE` in place of capturing, as 'rocecap read' does")
	flags.StringP("filter", "f", "", "the `FILTER`, as a flag")
	flags.VarP(parsed(&job.Sink.Limit, text.ParseCount, "N", ""), "count", "c", "stop after this many frames")
	flags.Var(parsed(&job.Duration, parseDuration, "TIME", ""), "duration", "stop after this long, such as 30s")
	flags.VarP(parsed(&job.Request.Selections[0].Snap, packet.ParseSnap, "SNAP", "full"), "snap", "s", "keep full frames, headers only, or this many bytes")
	flags.VarP(parsed(&job.Request.BufferSize, text.ParseSize, "SIZE", "48MiB"), "buffer", "B", "memory for frames that wait to be written")
	flags.Var(parsed(&job.Request.Kind, source.ParseKind, "NAME", "auto"), "source", "how to capture: "+strings.Join(capturingKinds, ", "))
	flags.Var(parsed(&job.Format, capfile.ParseFormat, "NAME", ""), "format", "pcapng or pcap (default by extension, else pcapng)")
	flags.BoolVar(&job.Request.Mirror, "mirror", false, "the port only receives a switch's copies: be promiscuous, and end RoCE frames in XDP")
	flags.BoolVar(&job.Request.Decap, "decap", false, "strip ERSPAN, GRE and VXLAN wrappers")
	flags.BoolVar(&job.Request.Force, "force", false, "attach XDP even to a hardware port that is in use")
	flags.BoolVar(&job.Sink.NoContext, "no-context", false, "leave out the CM messages that the filter did not select")
	flags.StringVar(&job.StatsPath, "stats-json", "", "write the final counts to this `FILE`, or with - to stdout")
	return cmd
}

// completeJob adds what depends on more than one flag, and checks the whole.
func completeJob(job *capture.Job, devices source.Devices, cmd *cobra.Command, args []string) (err error) {
	job.Output, job.Console = cmd.OutOrStdout(), console.New(queueStderr(cmd))
	if err := checkWrite(cmd, job.Path, &job.Format); err != nil {
		return err
	}
	if err := completeRotation(&job.Rotation, job.Path); err != nil {
		return err
	}
	if cmd.Flags().Changed("filter") {
		if len(args) > 0 {
			return errTwoFilters(args)
		}
		args = []string{flagText(cmd, "filter")}
	}
	switch {
	case cmd.Flags().Changed(readFileFlag):
		return errors.New("-r reads a file: put the subcommand first, or use 'rocecap read FILE'")
	case len(job.Request.Targets)+len(devices) == 0:
		return errors.New("nothing to capture on: add -d DEVICE, -i NETDEV or -i any (see 'rocecap devices')")
	case job.Request.Kind == source.None:
		return source.ErrNoFrames
	case job.Request.Kind == source.AFXDP && !job.Request.Mirror:
		return source.ErrNeedsMirror
	case job.StatsPath != "" && samefile.Paths(job.StatsPath, cmp.Or(job.Path, pipe.Stdout)):
		return errors.New("--stats-json and the frames would go to the same place: give it a file of its own")
	}
	if err := checkDisturbance(&job.Request, devices.HasAll()); err != nil {
		return err
	}
	if size := flagText(cmd, "buffer"); strings.Trim(size, "0123456789") == "" && job.Request.BufferSize <= 1<<20 {
		job.Console.Line("warning: -B " + size + " is in bytes, and in tcpdump in KiB: for that, write -B " + size + "K")
	}
	job.Request.Selections[0].Filter, err = parseFilter(cmd, strings.Join(args, " "))
	return err
}
