package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/inventory"
)

func qpsCommand() *cobra.Command {
	var query inventory.QPQuery
	cmd := withJSON(&cobra.Command{
		Use:   "qps [DEVICE[:PORT] | NETDEV]",
		Short: "List the queue pairs, with their peers and the processes that own them",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			query.Target = cmp.Or(args...)
			qps, notes, err := query.Find()
			if err != nil {
				return err
			}
			for _, note := range notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "rocecap:", note)
			}
			return showList(cmd, qps, inventory.WriteQPs)
		},
	})
	cmd.Flags().Var(parsed(&query.PID, parsePID, "PID", ""), "pid", "list only the QPs of this process")
	return cmd
}

func parsePID(text string) (int, error) {
	pid, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil || pid == 0 {
		return 0, fmt.Errorf("%q is not a process id: use a whole number from 1 up", text)
	}
	return int(pid), nil
}
