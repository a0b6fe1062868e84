package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// needlessFlags are those of tcpdump and tshark that ask for what rocecap does anyway.
var needlessFlags = []struct {
	name, short string
	// values are those that it may have, if it takes one. remedy is for any other.
	values, remedy string
}{
	{name: "numeric", short: "n"},
	{name: "packet-buffered", short: "U"},
	{name: "line-buffered", short: "l"},
	{name: "no-promiscuous-mode", short: "p"},
	{name: "quick", short: "q"},
	{name: "absolute-tcp-sequence-numbers", short: "S"},
	{name: "dont-verify-checksums", short: "K"},
	{name: "immediate-mode"},
	{name: "nano"},
	{name: "time-stamp-precision", values: "nano", remedy: alwaysNano},
	{name: "direction", short: "Q", values: "inout", remedy: "both directions are always taken: select one with the filter 'dst host ADDRESS' or 'src host ADDRESS'"},
	{name: "relinquish-privileges", short: "Z", values: "root", remedy: "rocecap stays the user who started it: run it as that user, with the capabilities that 'rocecap doctor' names"},
	{name: "snapshot-length", short: "s", values: "0 full 65535 262144", remedy: "to cut the frames of a file, use 'rocecap read FILE --headers-only -w NEW'"},
}

// addNeedlessFlags leaves a command's own flags as they are.
func addNeedlessFlags(flags *pflag.FlagSet) {
	for _, needless := range needlessFlags {
		if flags.Lookup(needless.name) != nil || needless.short != "" && flags.ShorthandLookup(needless.short) != nil {
			continue
		}
		if needless.values == "" {
			flags.BoolP(needless.name, needless.short, false, "")
		} else {
			flags.FuncP(needless.name, needless.short, "", func(value string) error {
				if !slices.Contains(strings.Fields(needless.values), value) {
					return errors.New(needless.remedy)
				}
				return nil
			})
		}
		flags.Lookup(needless.name).Hidden = true
	}
}

// acceptReadsLayout accepts -tttt and -#, since read's lines have the date and a number anyway.
func acceptReadsLayout(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolP("number", "#", false, "")
	times := flags.CountP("time-format", "t", "")
	flags.Lookup("number").Hidden, flags.Lookup("time-format").Hidden = true, true
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *times != 0 && *times != len("tttt") {
			return usageError{errors.New("times have one form: " + oneClock)}
		}
		return run(cmd, args)
	}
}

const (
	alwaysNano  = "times are always in nanoseconds: 'editcap -F pcap' makes a file with microseconds"
	showFields  = "'rocecap read FILE --json' prints every field, and jq picks among them; when capturing, add -w - | rocecap read - --json"
	oneClock    = "capture prints the time of day, and read the date too, as -tttt does; TZ sets the zone, and 'rocecap read FILE --json' gives UTC"
	toWireshark = "write a file with -w FILE, and open that with tshark or Wireshark"
)

// rocecapWays give the rocecap way for the flags of tcpdump and tshark. The two have some letters for different things.
var rocecapWays = []struct{ names, remedy string }{
	{"v T E O J", showFields},
	{"e", "for tshark's fields, " + showFields + "; for MAC addresses, use 'tcpdump -e -r FILE'"},
	{"V", "for every field, use 'rocecap read FILE --json'; to read many files, name them all or their folder"},
	{"x X A hexdump", "rocecap prints no payload: use 'tcpdump -X -r FILE', or add -w - | tcpdump -X -r -"},
	{"t u", oneClock},
	{"micro", alwaysNano},
	{"j time-stamp-type list-time-stamp-types", "rocecap never changes a NIC's timestamping, and each source takes the best time that it has"},
	{"z", "for tshark's statistics, use 'rocecap analyze FILE'; for tcpdump's compression of rotated files, use 'rocecap run' with a policy that has record and compress"},
	{"F", "for a file's format, use --format pcap or --format pcapng; for a filter in a file, write \"$(cat FILE)\", or list values as in 'qpn @FILE'"},
	{"Y R display-filter read-filter", "rocecap has one filter language: use -f FILTER, as in -f 'qpn 0x12 and nak'"},
	{"b ring-buffer", "capture rotates with -C SIZE for filesize, -G TIME for duration, and -W N for files"},
	{"a autostop", "capture stops with --duration TIME or -c N, and -C SIZE with -W N bounds the disk; read and analyze have --until TIME"},
	{"P print", "-w prints no lines: use -w - | tee FILE | rocecap read -"},
	{"# number", "'rocecap read' numbers its lines: when capturing, add -w - | rocecap read -"},
	{"y L linktype list-data-link-types", "the link type is the port's: Ethernet, or ERF for InfiniBand"},
	{"I monitor-mode", "for a port that receives a switch's copies, use 'rocecap capture --mirror'"},
	{"N H", "names are never looked up: leave the flag out"},
	{"2", "'rocecap analyze FILE' relates the frames to each other"},
	{"o M capture-comment no-optimize", toWireshark},
	{"g", "files have the mode 0600, as they hold payload: use chmod afterwards"},
	{"buffer-size", "capture has -B SIZE, with a unit, as in -B 64MiB"},
	{"c count", "'rocecap read FILE -c N -w NEW' takes the first frames, and analyze has --until TIME"},
	{"w write", "'rocecap read FILE -w NEW' writes frames, and analyze has --html FILE and --json"},
	{"i interface B D list-interfaces", "that is for 'rocecap capture', and cannot go with a file to read"},
	{"d", "capture has -d DEVICE; in a file, RoCE is always decoded, on UDP port 4791 only"},
	{"json", "capture prints only text: add -w - | rocecap read - --json"},
}

// explainForeignFlag adds the rocecap way to the error for an unknown flag.
func explainForeignFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name, dashes := unknown.GetSpecifiedName(), "--"
	if unknown.GetSpecifiedShortnames() != "" {
		dashes = "-"
	}
	refuse := func(remedy string) error {
		return fmt.Errorf("%s has no flag %s%s: %s", cmd.Name(), dashes, name, remedy)
	}
	if dashes == "-" && slices.Contains([]string{"C", "G", "W"}, name) {
		return refuse("only 'rocecap capture' rotates; split a file with 'rocecap read FILE --since TIME --until TIME -w PART'")
	}
	for _, foreign := range rocecapWays {
		if slices.Contains(strings.Fields(foreign.names), name) {
			return refuse(foreign.remedy)
		}
	}
	return err
}
