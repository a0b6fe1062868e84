package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/ibdump"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/version"
)

const (
	ibdumpName      = "ibdump"
	defaultLogSlots = 12
	maxLogSlots     = 22
	maxPort         = 255
)

// foreignFlags are the flags of ibdump that have no counterpart here. One that only tunes ibdump gets a notice, and
// one that would change the file is refused.
var foreignFlags = []struct {
	name, short       string
	hasValue, refused bool
	message           string
}{
	{"mst-dev", "m", true, false, "no register is accessed, and -d alone names the device"},
	{"jumbo-mtu", "j", false, false, "receive slots are sized from the port's MTU"},
	{"conti", "T", false, false, "buffers need no contiguous pages"},
	{"a0-mode", "", false, true, "it writes the registers of a ConnectX-2; use Mellanox's ibdump for that"},
	{"direction", "I", true, true, "both directions are captured; leave it out, or use 'rocecap capture' with 'src gid' or 'dst gid'"},
	{"src_qp", "q", true, true, "all QPs are captured; leave it out, or use 'rocecap capture' with 'lqpn'"},
}

func ibdumpCommand() *cobra.Command {
	job := ibdump.Job{Slots: 1 << defaultLogSlots}
	cmd := &cobra.Command{
		Use:   ibdumpName + " [flags]",
		Short: "Stand in for ibdump: write every frame of an RDMA port to a pcap file",
		Long: `Write every frame of an RDMA port to a pcap file, with the flags and defaults of
Mellanox's ibdump. A link to rocecap that is named ibdump runs this command.`,
		Example: `  rocecap ibdump -d mlx5_0 -i 1 -w sniffer.pcap
  rocecap ibdump -d mlx5_0 -w - | tshark -r -`,
		Version: version.String(),
		RunE: func(cmd *cobra.Command, args []string) error {
			job.Stdout, job.Stderr = cmd.OutOrStdout(), queueStderr(cmd)
			if err := checkDump(job, cmd, args); err != nil {
				return usageError{err}
			}
			return ibdump.Run(untilInterrupted(cmd), job)
		},
	}
	cmd.SetVersionTemplate("ibdump (rocecap) {{.Version}}\n")
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&job.Device, "ib-dev", "d", "", "capture on this `DEVICE` (default: the first)")
	flags.VarP(parsed(&job.Port, parsePort, "PORT", "1"), "ib-port", "i", "capture on this port of the device")
	flags.StringVarP(&job.Path, "write", "w", "sniffer.pcap", "write to this `FILE`, or with - to stdout")
	flags.StringVarP(&job.Path, "output", "o", "sniffer.pcap", "the same as -w `FILE`")
	flags.VarP(parsed(&job.Slots, parseSlots, "N", strconv.Itoa(defaultLogSlots)), "max-burst", "b", "make room for a burst of 2^N frames")
	flags.VarP(parsed(&job.Memory, parseBytes, "BYTES", ""), "mem-mode", "M", "capture this much to memory, then stop and write it")
	flags.VarP(parsed(&job.WriterBuffer, parseBytes, "BYTES", ""), "writer-thread", "p", "write from a thread, through two buffers of this size")
	flags.BoolVarP(&job.Silent, "silent", "s", false, "print no progress")
	flags.BoolVarP(&job.Decap, "decap", "E", false, "remove InfiniBand port-mirroring headers")
	flags.Var(parsed(&job.ERF, parseERF, "0|1", ""), "erf", "give frames an ERF header (default: on InfiniBand only)")
	for _, f := range foreignFlags {
		if f.hasValue {
			flags.StringP(f.name, f.short, "", "")
		} else {
			flags.BoolP(f.name, f.short, false, "")
		}
		flags.Lookup(f.name).Hidden = true
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	allowAbbreviations(flags)
	return cmd
}

// allowAbbreviations takes any unambiguous start of a long flag, as getopt_long does.
func allowAbbreviations(flags *pflag.FlagSet) {
	var names []string
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, typed string) pflag.NormalizedName {
		fitting := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, typed) })
		if len(fitting) == 1 {
			return pflag.NormalizedName(fitting[0])
		}
		return pflag.NormalizedName(typed)
	})
}

func checkDump(job ibdump.Job, cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("%.64q is not a flag, and ibdump takes nothing else: for a filter, use 'rocecap capture'", args[0])
	case job.Memory > 0 && job.WriterBuffer > 0:
		return errors.New("-M writes after the capture, and -p during it: give only one")
	case job.Path == "":
		return errors.New("-w has an empty name: give a file, or - for stdout")
	case job.Path == pipe.Stdout && console.IsTerminal(job.Stdout):
		return errors.New("-w - would write binary data to the terminal: pipe it to a program, or name a file")
	}
	for _, f := range foreignFlags {
		if !cmd.Flags().Changed(f.name) {
			continue
		}
		if f.refused {
			return fmt.Errorf("--%s is not supported: %s", f.name, f.message)
		}
		console.New(job.Stderr).Line("--" + f.name + " has no effect: " + f.message)
	}
	return nil
}

// parseCNumber reads a number as ibdump does: 0x is hexadecimal, and a leading 0 octal.
func parseCNumber(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 0, 64)
	return n, err == nil && n >= 0
}

func parsePort(text string) (int, error) {
	n, ok := parseCNumber(text)
	if !ok || n == 0 || n > maxPort {
		return 0, errors.New("give a port's number, from 1 up; a device or netdev goes after -d")
	}
	return int(n), nil
}

func parseSlots(text string) (int, error) {
	n, ok := parseCNumber(text)
	if !ok || n > maxLogSlots {
		return 0, fmt.Errorf("give the burst's logarithm, from 0 to %d: 12 means 4096 frames", maxLogSlots)
	}
	return 1 << n, nil
}

func parseBytes(s string) (int64, error) {
	if n, ok := parseCNumber(s); ok {
		return n, nil
	}
	return text.ParseSize(s)
}

func parseERF(text string) (ibdump.ERF, error) {
	switch strings.TrimSpace(text) {
	case "0":
		return ibdump.ERFNever, nil
	case "1":
		return ibdump.ERFAlways, nil
	}
	return 0, errors.New("give 0 or 1")
}
