package suspect

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/moment"
	sim "github.com/rocecap/rocecap/internal/testing/fleetsim"
	"github.com/rocecap/rocecap/internal/testing/natslab"
)

// The reader may only list the summaries and the hosts, so the server itself would refuse a download.
const users = `no_auth_user: operator
authorization { users: [
  {user: operator, password: operator}
  {user: reader, password: reader, permissions: {subscribe: ["_INBOX.>"], publish: [
    "$JS.API.STREAM.INFO.*", "$JS.API.CONSUMER.*.rocecap-incidents.>", "$JS.API.CONSUMER.*.KV_rocecap-hosts.>",
    "$JS.API.CONSUMER.MSG.NEXT.rocecap-incidents.*", "$JS.API.CONSUMER.MSG.NEXT.KV_rocecap-hosts.*", "rocecap.ask.problem"]}}
]}`

func TestAThousandHostsAreRankedWithoutACapture(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server := natslab.Start(t, natslab.Options{Settings: users})
	simulated := sim.Run(sim.Config{Topology: sim.Star, Hosts: 1000, Start: time.Now().Add(-time.Minute), Skew: time.Hour, Faults: []sim.Fault{{Kind: sim.DeafPort}}})
	must(simulated.Publish(t.Context(), server.URL()))

	url := "nats://reader:reader@" + server.Address
	settings, err := config.NewFleet("", url)
	must(err)
	client, err := fleet.Dial(settings)
	must(err)
	defer client.Close()
	incidents, hosts, err := client.All(t.Context())
	must(err)
	if refused := client.Explain(nats.ErrTimeout); refused.Error() != nats.ErrTimeout.Error() || len(hosts) != 1000 || client.Skipped > 0 {
		t.Errorf("%d hosts, %d skipped: %v", len(hosts), client.Skipped, refused)
	}
	want(t, Rank(incidents, hosts, moment.Always), "port gpu0/mlx5_0:1", "999 of 999 incidents, from", "on the way to it")
}
