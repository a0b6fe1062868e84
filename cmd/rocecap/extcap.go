package main

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rocecap/rocecap/internal/analyze/mpi"
	"github.com/rocecap/rocecap/internal/cli/extcap"
	"github.com/rocecap/rocecap/internal/cli/pipe"
)

// extcapCall is what Wireshark asks for.
type extcapCall struct {
	interfaces, linkTypes, config, capture bool
	reload, fifo                           string
	request                                extcap.Request
}

func extcapCommand() *cobra.Command {
	var call extcapCall
	cmd := &cobra.Command{
		Use:   extcap.Command,
		Short: "Show RDMA ports as interfaces in Wireshark and tshark",
		Long: `Show RDMA ports as interfaces in Wireshark and tshark, after 'rocecap extcap install'.

The flags are Wireshark's extcap protocol, and it passes them itself. They also work
without the word extcap.`,
		Example: `  rocecap extcap install
  tshark -D
  tshark -i rocecap-mlx5_0-1 -f 'qpn 0x12' -o extcap.rocecap_mlx5_0_1.snap:headers`,
		Args: cobra.NoArgs,
		// Wireshark's versions add flags of their own, such as --log-level.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := call.answer(cmd)
			if answer != "" {
				_, err = io.WriteString(cmd.OutOrStdout(), answer)
			}
			return err
		},
	}
	call.addFlags(cmd.Flags())
	cmd.AddCommand(
		extcapPlaceCommand("install", "Put rocecap and its dissector for Open MPI where Wireshark looks", extcap.Install),
		extcapPlaceCommand("uninstall", "Remove what install put there", extcap.Uninstall),
		extcapPluginCommand(), extcapServeCommand())
	return cmd
}

// addFlags takes every value as text. A bad value must be refused only after the FIFO is opened, or Wireshark waits
// for the FIFO forever.
func (c *extcapCall) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.BoolVar(&c.interfaces, "extcap-interfaces", false, "list the interfaces")
	flags.String("extcap-version", "", "print the version; the value is Wireshark's own `VERSION`")
	flags.Lookup("extcap-version").NoOptDefVal = "any"
	flags.StringVar(&c.request.Interface, "extcap-interface", "", "the interface's `NAME`, for the flags below")
	flags.BoolVar(&c.linkTypes, "extcap-dlts", false, "list its link type")
	flags.BoolVar(&c.config, "extcap-config", false, "list its options")
	flags.StringVar(&c.reload, "extcap-reload-option", "", "list the values of this `OPTION` again")
	flags.StringVar(&c.request.CaptureFilter, "extcap-capture-filter", "", "the capture `FILTER`; without --capture, print what is wrong with it")
	flags.BoolVar(&c.capture, "capture", false, "capture")
	flags.StringVar(&c.fifo, "fifo", "", "write pcapng to this named `PIPE`")
	flags.StringVar(&c.request.Netdev, "netdev", "", "capture on this `NETDEV`, for the interface "+extcap.NetdevInterface)
	flags.BoolVar(&c.request.Mirror, "mirror", false, "the netdev only receives a switch's copies")
	flags.BoolVar(&c.request.Decap, "decap", false, "strip ERSPAN, GRE and VXLAN wrappers")
	flags.StringVar(&c.request.Filter, "filter", "", "a `FILTER` that frames must match as well as the capture filter")
	flags.StringVar(&c.request.Snap, "snap", "", "keep full frames, headers only, or this many `BYTES`")
	flags.StringVar(&c.request.Source, "source", "", "the `NAME` of the way to capture")
	flags.StringVar(&c.request.Buffer, "buffer", "", "the `SIZE` of the memory for frames that wait")
	flags.BoolVar(&c.request.Sudo, "sudo", false, "capture through 'sudo -n rocecap extcap serve'")
}

func (c *extcapCall) answer(cmd *cobra.Command) (string, error) {
	switch {
	case c.capture:
		return "", extcap.Capture(untilInterrupted(cmd), c.request, c.fifo, cmd.ErrOrStderr())
	case c.interfaces:
		return extcap.Interfaces(), nil
	case c.linkTypes:
		return extcap.LinkType(c.request.Interface)
	case c.config || c.reload != "":
		return extcap.Options(c.request.Interface, c.reload)
	case cmd.Flags().Changed("extcap-capture-filter"):
		return extcap.FilterProblem(c.request.CaptureFilter), nil
	case cmd.Flags().Changed("extcap-version"):
		return extcap.Version(), nil
	}
	return "", usageError{errors.New("nothing to do: run 'rocecap extcap install', or see 'rocecap extcap --help'")}
}

func extcapPlaceCommand(name, short string, do func(extcap.Place) error) *cobra.Command {
	var place extcap.Place
	cmd := &cobra.Command{
		Use:   name + " [--system | --dir FOLDER]",
		Short: short,
		Long: short + `.

The folder is your personal one, as tshark names it. Under sudo it is that of the user who ran sudo.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("dir") && place.Dir == "" {
				return usageError{errors.New("--dir has an empty name: give a folder")}
			}
			place.Messages = cmd.ErrOrStderr()
			return do(place)
		},
	}
	cmd.Flags().BoolVar(&place.System, "system", false, "use the folder that all users share")
	cmd.Flags().StringVar(&place.Dir, "dir", "", "put the link in this `FOLDER`, and no dissector")
	cmd.MarkFlagsMutuallyExclusive("system", "dir")
	_ = cmd.MarkFlagDirname("dir") // fails only if there is no such flag
	return cmd
}

func extcapPluginCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "plugin",
		Short: "Print Wireshark's dissector for Open MPI",
		Long: `Print Wireshark's dissector for Open MPI, in Lua. On macOS and Windows, save it in the folder
that Help > About > Folders names for personal Lua plugins.`,
		Example: `  rocecap extcap plugin >` + extcap.PluginName + `
  tshark -X lua_script:` + extcap.PluginName + ` -r job.pcap -Y 'ompi.tag == 7'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), mpi.Plugin())
			return pipe.UnlessClosed(err)
		},
	}
}

func extcapServeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   extcap.ServeCommand,
		Short: "Capture for Wireshark's sudo option",
		Long: `Capture for Wireshark's sudo option: read a request from stdin, and write pcapng to stdout until stdin closes.

It takes no arguments and opens no file that its caller names, so a sudoers rule can allow just this command.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return extcap.Serve(untilInterrupted(cmd), os.Stdin, os.Stdout, cmd.ErrOrStderr())
		},
	}
}
