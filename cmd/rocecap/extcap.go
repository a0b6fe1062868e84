package main

import "github.com/spf13/cobra"

func extcapCommand() *cobra.Command {
	return &cobra.Command{Use: "extcap", Hidden: true}
}
