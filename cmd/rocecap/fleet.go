package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/fleet/suspect"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

func fleetCommand() *cobra.Command {
	var f fleetFlags
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Work with the incidents of many hosts, through NATS",
		Long: `Work with the daemons that share a NATS server, and with the incidents that they upload.

The server is that of the fleet section in the configuration -c. With --url no file is needed,
so these commands also work on a machine that runs no daemon.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageError{errors.New("name what to do: hosts, incidents, suspects, snapshot, fetch or setup")}
		},
	}
	f.add(cmd)
	cmd.AddCommand(fleetHostsCommand(&f), fleetIncidentsCommand(&f), fleetSuspectsCommand(&f),
		fleetSnapshotCommand(&f), fleetFetchCommand(&f), fleetSetupCommand(&f))
	return cmd
}

func fleetHostsCommand(f *fleetFlags) *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "hosts",
		Short: "List the daemons, and the addresses that each answers for",
		Args:  cobra.NoArgs,
		RunE: f.run(func(ctx context.Context, cmd *cobra.Command, client *fleet.Client) error {
			hosts, err := client.Hosts(ctx)
			if err != nil {
				return err
			}
			return show(cmd, hosts, func(w io.Writer, hosts []fleet.Listed) error { return fleet.WriteHosts(w, hosts, time.Now()) })
		}),
	})
}

func fleetIncidentsCommand(f *fleetFlags) *cobra.Command {
	var times moment.Range
	var host string
	cmd := withJSON(&cobra.Command{
		Use:   "incidents",
		Short: "List every host's incidents with their verdicts, newest last",
		Args:  func(cmd *cobra.Command, args []string) error { return cmp.Or(cobra.NoArgs(cmd, args), times.Check()) },
		RunE: f.run(func(ctx context.Context, cmd *cobra.Command, client *fleet.Client) error {
			incidents, err := client.Incidents(ctx)
			if err != nil {
				return err
			}
			window, err := fleet.Window(times, incidents)
			if err != nil {
				return asUsage(err)
			}
			incidents = slices.DeleteFunc(incidents, func(in fleet.Incident) bool { return !in.Matches(host, window) })
			if len(incidents) == 0 && !wantsJSON(cmd) {
				cmd.PrintErrln("rocecap: no incidents")
			}
			return show(cmd, incidents, func(w io.Writer, incidents []fleet.Incident) error {
				return fleet.WriteIncidents(w, incidents, client.HostNames(ctx))
			})
		}),
	})
	addTimeFlags(cmd, &times, "only the incidents", parseAgo)
	cmd.Flags().StringVar(&host, "host", "", "only those in which the host of this `NAME` has a part")
	return cmd
}

func fleetSnapshotCommand(f *fleetFlags) *cobra.Command {
	var gids fleet.GIDs
	before := time.Minute
	cmd := withJSON(&cobra.Command{
		Use:     "snapshot --gid ADDRESS,...",
		Short:   "Have the hosts that own some addresses save their recent past under one ID",
		Example: `  rocecap fleet fetch "$(rocecap fleet snapshot --gid 192.0.2.1,192.0.2.2)"`,
		Args:    cobra.NoArgs,
		RunE: f.run(func(ctx context.Context, cmd *cobra.Command, client *fleet.Client) error {
			asked, err := client.Snapshot(ctx, gids, before)
			if asked == nil {
				return err
			}
			for _, line := range asked.Answers() {
				cmd.PrintErrln("rocecap:", line)
			}
			if wantsJSON(cmd) {
				return cmp.Or(err, text.WriteJSON(cmd.OutOrStdout(), asked))
			}
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), asked.ID)
			}
			return err
		}),
	})
	cmd.Flags().Var(&gids, "gid", "ask the owner of this address; takes a comma list, and may be repeated")
	cmd.Flags().Var(parsed(&before, parseDuration, "DURATION", "1m"), "before", "how far back to go, within each policy's own limit")
	_ = cmd.MarkFlagRequired("gid") // fails only for a flag that does not exist
	return cmd
}

func fleetFetchCommand(f *fleetFlags) *cobra.Command {
	var id, folder, page string
	wait := 30 * time.Second
	cmd := withJSON(&cobra.Command{
		Use:   "fetch ID",
		Short: "Download every end of an incident, and say which direction lost what",
		Args: func(_ *cobra.Command, args []string) (err error) {
			if len(args) != 1 {
				return errors.New("name one incident: 'rocecap fleet incidents' lists them")
			}
			id, err = fleet.ParseID(args[0])
			return cmp.Or(html.CheckPath(page), err)
		},
		RunE: f.run(func(ctx context.Context, cmd *cobra.Command, client *fleet.Client) error {
			in, err := client.Await(ctx, id, wait, func(who string) { cmd.PrintErrf("rocecap: waiting up to %v for %s\n", wait, who) })
			if err != nil {
				return err
			}
			files, downloadErr := client.Download(ctx, in, cmp.Or(folder, id))
			fetched, err := fleet.Judge(in, files)
			fetched.Name(client.HostNames(ctx).Then(in.Parts...))
			if err = cmp.Or(downloadErr, err); page != "" && fetched.Analysis != nil {
				err = errors.Join(err, saveFetched(ctx, client, page, fetched))
			}
			if wantsJSON(cmd) {
				return cmp.Or(err, text.WriteJSON(cmd.OutOrStdout(), fetched))
			}
			return cmp.Or(err, fetched.WriteText(cmd.OutOrStdout()))
		}),
	})
	cmd.Flags().StringVarP(&folder, "output", "o", "", "save the captures in this `FOLDER` (default: a new one named by the ID)")
	cmd.Flags().StringVar(&page, "html", "", "also write a self-contained page to this `FILE`")
	cmd.Flags().Var(parsed(&wait, text.ParseSeconds, "DURATION", "30s"), "wait", "how long to wait for ends that are still on their way, or 0")
	return cmd
}

// saveFetched adds to the report a matrix of all the hosts that have told of that time.
func saveFetched(ctx context.Context, client *fleet.Client, path string, fetched *fleet.Fetched) error {
	incidents, hosts, err := client.All(ctx)
	preface := html.Preface{Names: fetched.Names.Beside}
	if err == nil {
		preface.Matrix = suspect.Matrix(fetched.ID, incidents, hosts)
	}
	return errors.Join(err, html.SaveWith(path, fetched.Analysis, preface))
}

func fleetSetupCommand(f *fleetFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "setup",
		Short: "Give the server's stores the configuration's max_storage, keep and replicas",
		Long: `Create the fleet's stores on the server, or give them the max_storage, keep and replicas of the
configuration. Lower limits delete what is past them. The first daemon creates the stores by itself,
but no daemon changes them.`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if f.urls != "" && !cmd.Flags().Changed("config") {
				return usageError{errors.New("the limits come from a configuration: name it with -c")}
			}
			return nil
		},
		RunE: f.run(func(ctx context.Context, cmd *cobra.Command, client *fleet.Client) error {
			err := client.Setup(ctx)
			if err == nil {
				cmd.PrintErrf("rocecap: fleet %s keeps up to %s of captures, for %s\n", f.fleet.Name, text.Size(f.fleet.MaxStorage), text.Duration(f.fleet.Keep))
			}
			return err
		}),
	}
}
