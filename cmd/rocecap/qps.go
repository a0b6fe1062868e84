package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/inventory"
)

func qpsCommand() *cobra.Command {
	var query inventory.QPQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "qps [DEVICE[:PORT] | NETDEV]",
		Short: "List the queue pairs, with their peers and the processes that own them",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				query.Target = args[0]
			}
			qps, notes, err := query.Find()
			if err != nil {
				return err
			}
			for _, note := range notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "rocecap:", note)
			}
			if asJSON {
				return inventory.WriteJSON(cmd.OutOrStdout(), qps)
			}
			return inventory.WriteQPs(cmd.OutOrStdout(), qps)
		},
	}
	cmd.Flags().Var(parsed(&query.PID, parsePID, "PID", ""), "pid", "list only the QPs of this process")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func parsePID(text string) (int, error) {
	pid, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil || pid == 0 {
		return 0, fmt.Errorf("%q is not a process id: use a whole number from 1 up", text)
	}
	return int(pid), nil
}
