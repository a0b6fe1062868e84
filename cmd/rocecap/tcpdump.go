package main

import "github.com/spf13/cobra"

func acceptTcpdumpHabits(*cobra.Command) {}

// impliedCommand returns the arguments with the subcommand that their flags imply.
func impliedCommand(args []string) []string { return args }
