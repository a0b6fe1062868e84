package main

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/cli/complete"
	"github.com/rocecap/rocecap/internal/cli/top"
	"github.com/rocecap/rocecap/internal/source"
)

// addCompletionCommand adds cobra's completion command, and makes an unknown shell an error. Cobra would print its
// help where the caller expects a script.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Short = "Print the completion script for a shell"
			cmd.RunE = func(*cobra.Command, []string) error {
				return usageError{errors.New("name the shell: bash, zsh, fish or powershell")}
			}
		}
	}
}

// completeTree chooses completions by the names of flags and the placeholders in the help, so a new command needs
// nothing here. It leaves a command's own completion as it is.
func completeTree(cmd *cobra.Command) {
	for _, flags := range []*pflag.FlagSet{cmd.Flags(), cmd.PersistentFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, flagCompletion(cmd, flag)) // This fails only if the flag has its own.
		})
	}
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = argumentCompletion(cmd)
	}
	for _, child := range cmd.Commands() {
		completeTree(child)
	}
}

func flagCompletion(cmd *cobra.Command, flag *pflag.Flag) cobra.CompletionFunc {
	placeholder, _ := pflag.UnquoteUsage(flag)
	switch flag.Name {
	case "device":
		if _, takesLists := flag.Value.(devicesFlag); takesLists {
			return offer(func(_ *cobra.Command, typed string) []string { return complete.DeviceLists(typed) })
		}
		return offer(func(_ *cobra.Command, typed string) []string { return complete.DevicesAndPorts(typed) })
	case "interface", "netdev":
		return offer(func(*cobra.Command, string) []string { return complete.Netdevs() })
	case "ib-dev":
		return offer(func(*cobra.Command, string) []string { return complete.Devices() })
	case "ib-port":
		return offer(func(cmd *cobra.Command, _ string) []string { return complete.Ports(flagText(cmd, "ib-dev")) })
	case "policy":
		return offer(policies)
	case "source":
		if cmd.Name() == "top" {
			return oneOf(source.Kinds...)
		}
		return oneOf(capturingKinds...)
	case "arm":
		return oneOf(topArms...)
	case "sort":
		return oneOf(top.Orders...)
	case "snap":
		return oneOf("full", "headers")
	case "format":
		return oneOf("pcapng", "pcap")
	case "log-format":
		return oneOf("text", "json")
	case "log-level":
		return oneOf("debug", "info", "warn", "error")
	case "erf":
		return oneOf("0", "1")
	}
	switch {
	case flag.Name == "directory" || placeholder == "DIRECTORY" || placeholder == "FOLDER":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case placeholder == "FILE" || placeholder == "PATH":
		return fileNames
	case placeholder == "FILTER":
		return filterWords
	}
	return cobra.NoFileCompletions
}

// flagInUsage matches a flag with its placeholder, such as "-c FILE", so that FILE is not taken for an argument.
var flagInUsage = regexp.MustCompile(`[ \[{]--?[a-z-]+ [A-Z]+`)

func argumentCompletion(cmd *cobra.Command) cobra.CompletionFunc {
	usage := flagInUsage.ReplaceAllString(cmd.Use, "")
	completion := cobra.NoFileCompletions
	switch {
	case strings.Contains(usage, "FILTER"):
		return filterWords
	case strings.Contains(usage, "FILE"):
		completion = fileNames
	case strings.Contains(usage, "POLICY"):
		completion = offer(policies)
	case strings.Contains(usage, "DEV"):
		completion = offer(func(_ *cobra.Command, typed string) []string {
			return slices.Concat(complete.DevicesAndPorts(typed), complete.Netdevs())
		})
	}
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 && !strings.Contains(usage, "...") {
			return cobra.NoFileCompletions(cmd, args, typed)
		}
		return completion(cmd, args, typed)
	}
}

var filterWords = oneOf(slices.Compact(slices.Sorted(slices.Values(append(filter.Words(), "and", "or"))))...)

var fileNames = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

func offer(list func(cmd *cobra.Command, typed string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return list(cmd, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func oneOf(values ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
}

func policies(cmd *cobra.Command, _ string) []string {
	if path := flagText(cmd, "config"); path != "" {
		return complete.ConfiguredPolicies(path)
	}
	return complete.RunningPolicies(cmd.Context(), cmp.Or(flagText(cmd, "socket"), config.DefaultSocket))
}

// flagText is "" if the command has no such flag.
func flagText(cmd *cobra.Command, name string) string {
	if flag := cmd.Flag(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}
