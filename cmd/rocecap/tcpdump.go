package main

import "github.com/spf13/cobra"

func acceptTcpdumpHabits(*cobra.Command) {}
