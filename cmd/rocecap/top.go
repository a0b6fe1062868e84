package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/top"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/text"
)

// shortestInterval must be well above the delay with which frames and counters arrive.
const shortestInterval = 100 * time.Millisecond

func topCommand() *cobra.Command {
	job := top.Job{Options: monitor.Options{Interval: time.Second}}
	options, request := &job.Options, &job.Options.Request
	request.Budgeted = true
	cmd := &cobra.Command{
		Use:   "top [-d DEV[:PORT] | -i NETDEV] [flags] [FILTER]",
		Short: "Show what is going through each port, and whose it is",
		Long: `Show a live table of ports and connections, with owners, rates, operations,
retransmissions, NAKs and CNPs. Without -d or -i it shows every RDMA port.
Press ? for the keys. A FILTER is as in 'rocecap capture'.

It captures headers. On a hardware NIC that opens a sniffer, which stands by while
the port is too busy to copy over PCIe. With --arm always it never does, which can
slow RDMA. On standby, with --no-capture, or where nothing can capture, top shows
the ports' rates and counters, and who owns their QPs.`,
		Example: `  rocecap top
  rocecap top --no-capture
  rocecap top -d mlx5_0 --sort retransmissions 'gid 192.0.2.0/24'
  rocecap top -d 'mlx5_[0-3]' --arm always
  rocecap top --once --json --interval 5s`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var hasAny bool
			if request.Targets, hasAny, err = source.SplitInterfaces(request.Targets); err != nil {
				return err
			}
			if err := checkTop(options, args, hasAny); err != nil {
				return usageError{err}
			}
			if hasAny {
				if err := request.AddAny(); err != nil {
					return err
				}
			}
			if options.Filter, err = parseFilter(cmd, strings.Join(args, " ")); err != nil {
				return usageError{err}
			}
			job.Output, job.Console = cmd.OutOrStdout(), console.New(queueStderr(cmd))
			return job.Run(untilInterrupted(cmd))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.VarP(devicesFlag{&options.Devices}, "device", "d", "show these RDMA devices: `DEV[:PORT]`, a glob, a list or all; may be repeated")
	flags.StringArrayVarP(&request.Targets, "interface", "i", nil, "show this `NETDEV`, or with any, every port and interface; may be repeated")
	flags.Var(parsed(&options.Interval, parseDuration, "TIME", "1s"), "interval", "measure over this long")
	flags.Var(parsed(&job.Order, top.ParseOrder, "KEY", top.Orders[0]), "sort", "sort connections by "+strings.Join(top.Orders, ", "))
	flags.BoolVar(&options.Once, "once", false, "print one interval, and exit")
	flags.BoolVar(&job.JSON, "json", false, "print a line of JSON for each interval")
	flags.BoolVar(&options.NoCapture, "no-capture", false, "open no source: show counters and QP owners only")
	flags.Var(parsed(&request.Budgeted, parseArm, "WHEN", topArms[0]), "arm", "auto: a sniffer stands by while the port is too busy; always: it never does")
	flags.Var(parsed(&request.Kind, source.ParseKind, "NAME", "auto"), "source", "how to capture: "+strings.Join(source.Kinds, ", "))
	flags.VarP(parsed(&request.BufferSize, text.ParseSize, "SIZE", "48MiB"), "buffer", "B", "memory for each port's frames that wait to be counted")
	flags.BoolVar(&request.Mirror, "mirror", false, "the port only receives a switch's copies: be promiscuous, and end RoCE frames in XDP")
	flags.BoolVar(&request.Force, "force", false, "attach XDP even to a hardware port that is in use")
	flags.StringVar(&job.Daemon.Socket, "socket", config.DefaultSocket, "ask the daemon at this `PATH` for snapshots")
	return cmd
}

func checkTop(options *monitor.Options, args []string, hasAny bool) error {
	request := &options.Request
	chosen := request.Kind != "" && request.Kind != source.Auto && request.Kind != source.None
	if request.Kind == source.None && !options.NoCapture && (len(args) > 0 || request.Mirror || request.Force) {
		return errors.New("--source none takes no frames: leave it out, or else the FILTER, --mirror and --force")
	}
	switch {
	case options.Interval < shortestInterval:
		return fmt.Errorf("--interval %v is too short to measure: use %v or more", options.Interval, shortestInterval)
	case options.NoCapture && (len(args) > 0 || chosen || request.Mirror || request.Force):
		return errors.New("--no-capture opens no source: leave it out, or else the FILTER, --source, --mirror and --force")
	case request.Kind == source.AFXDP && !request.Mirror:
		return source.ErrNeedsMirror
	}
	return checkDisturbance(request, hasAny || options.Devices.HasAll() || len(options.Devices)+len(request.Targets) == 0)
}

// topArms are the values of --arm, the default first.
var topArms = []string{"auto", "always"}

func parseArm(s string) (budgeted bool, err error) {
	arm := strings.ToLower(strings.TrimSpace(s))
	if !slices.Contains(topArms, arm) {
		return false, fmt.Errorf("%s is not a way to arm top's sniffer: use %s", text.Quote(s), strings.Join(topArms, " or "))
	}
	return arm == topArms[0], nil
}
