package main

import (
	"cmp"
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/fleet/suspect"
	"github.com/rocecap/rocecap/internal/moment"
)

func fleetSuspectsCommand(f *fleetFlags) *cobra.Command {
	var times moment.Range
	var page string
	cmd := withJSON(&cobra.Command{
		Use:   "suspects",
		Short: "Rank the hosts, ports, directions and pairs that explain the incidents",
		Long: `Gather the incidents that coincide, and rank the host, port, direction or pair that explains the most
of them, with what speaks for it and against it. It reads only summaries, and downloads no capture.

--since and --until take how long ago, as in 30m, or a time, as in 14:05 or '2026-01-31 14:05'.`,
		Example: "  rocecap fleet suspects --since 1h --html suspects.html",
		Args: func(cmd *cobra.Command, args []string) error {
			return cmp.Or(cobra.NoArgs(cmd, args), times.Check(), html.CheckPath(page))
		},
		RunE: f.run(func(ctx context.Context, cmd *cobra.Command, client *fleet.Client) error {
			incidents, hosts, err := client.All(ctx)
			if err != nil {
				return err
			}
			window, err := fleet.Window(times, incidents)
			if err != nil {
				return asUsage(err)
			}
			ranking := suspect.Rank(incidents, hosts, window)
			if len(ranking.Suspects) == 0 && !wantsJSON(cmd) {
				cmd.PrintErrln("rocecap: no suspects: no host has published an incident with an error or a warning for that time")
			}
			if page != "" {
				err = html.SaveSuspects(page, ranking.Page())
			}
			return cmp.Or(err, show(cmd, ranking.Suspects, func(w io.Writer, _ []suspect.Suspect) error { return ranking.WriteText(w) }))
		}),
	})
	addTimeFlags(cmd, &times, "only the incidents", parseAgo)
	cmd.Flags().StringVar(&page, "html", "", "also write a self-contained page, with a host-by-host matrix, to this `FILE`")
	return cmd
}
