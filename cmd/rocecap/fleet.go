package main

import "github.com/spf13/cobra"

func fleetCommand() *cobra.Command {
	return &cobra.Command{Use: "fleet", Hidden: true}
}
