package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
)

// fleetFlags say which server to talk to.
type fleetFlags struct {
	path, urls, name, credentials string
	tls                           config.TLS

	fleet *config.Fleet
}

func (f *fleetFlags) add(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVarP(&f.path, "config", "c", config.DefaultFile, "take the fleet section of this configuration `FILE`")
	flags.StringVar(&f.urls, "url", "", "the NATS server's `URL`, or several with commas between")
	flags.StringVar(&f.name, "name", "", "the fleet's `NAME`, if not rocecap")
	flags.StringVar(&f.credentials, "credentials", "", "a `FILE` with NATS credentials, an NKey seed, USER:PASSWORD or a token")
	flags.StringVar(&f.tls.CA, "tls-ca", "", "a `FILE` with the authority that signed the server's certificate")
	flags.StringVar(&f.tls.Cert, "tls-cert", "", "a `FILE` with the client's certificate")
	flags.StringVar(&f.tls.Key, "tls-key", "", "a `FILE` with that certificate's key")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
}

// settings overrides the file's settings with the flags. The default file's secrets are not sent to another --url.
func (f *fleetFlags) settings(cmd *cobra.Command) (*config.Fleet, error) {
	var c *config.Fleet
	if f.urls == "" || cmd.Flags().Changed("config") {
		file, err := config.Load(f.path)
		switch {
		case errors.Is(err, os.ErrNotExist), errors.Is(err, os.ErrPermission):
			return nil, fmt.Errorf("%w; name a configuration with -c, or the server with --url", err)
		case err != nil:
			return nil, err
		case file.Fleet == nil && f.urls == "":
			return nil, fmt.Errorf("%q has no fleet section: add one, or name the server with --url", f.path)
		}
		c = file.Fleet
	}
	urls := f.urls
	if urls == "" {
		urls = strings.Join(c.URLs, ",")
	}
	given, err := config.NewFleet(f.name, urls)
	if err != nil {
		return nil, err
	}
	c = cmp.Or(c, given)
	c.URLs, c.Name, c.Credentials = given.URLs, cmp.Or(f.name, c.Name), cmp.Or(f.credentials, c.Credentials)
	c.TLS = config.TLS{CA: cmp.Or(f.tls.CA, c.TLS.CA), Cert: cmp.Or(f.tls.Cert, c.TLS.Cert), Key: cmp.Or(f.tls.Key, c.TLS.Key)}
	return c, nil
}

func (f *fleetFlags) run(do func(context.Context, *cobra.Command, *fleet.Client) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		if f.fleet, err = f.settings(cmd); err != nil {
			return usageError{err}
		}
		client, err := fleet.Dial(f.fleet)
		if err != nil {
			return err
		}
		defer client.Close()
		ctx := untilInterrupted(cmd)
		err = client.Explain(pipe.UnlessClosed(do(ctx, cmd, client)))
		if caveat := client.Caveat(ctx); caveat != "" {
			cmd.PrintErrln("rocecap:", caveat)
		}
		if client.Skipped > 0 {
			cmd.PrintErrf("rocecap: %d messages are left out, as they are damaged or from a newer rocecap\n", client.Skipped)
		}
		return err
	}
}
