package daemon

import (
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/mockibdump"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func onInfiniBand(t *testing.T, policy string) (*daemon, mockibdump.Mock) {
	t.Helper()
	testenv.Root(t)
	t.Parallel()
	device := standin.ConnectX5(0)
	device.Ports[0] = standin.Port{InfiniBand: true, LID: 1}
	mock := mockibdump.Build(t)
	d := newDaemon(t, standin.ForTest(t, standin.Host{Devices: []standin.Device{device}}).Start, policy)
	d.prefix = append([]string{"env"}, mock.Env()...)
	return d.start(), mock
}

func TestIBDumpGivesAVerdictAndIsStartedAgain(t *testing.T) {
	d, mock := onInfiniBand(t, `
policies:
  - {name: ib, device: mlx5_0, source: ibdump, recorder: {memory: 4MiB, after: 1s}, triggers: [{event: stall}]}`)
	d.ready(1)
	if port := d.status().Policies[0].Ports[0]; port.Copies != "whole" {
		t.Errorf("the status is %+v", port)
	}
	mock.Play(rcsim.Config{Messages: 20, Depth: 1, Ops: []rcsim.Op{rcsim.Write}, MaxSize: 64, BlackHole: rcsim.BlackHole{Connections: 1, After: 10}})
	stalled := d.incident("ib", 1)
	stalled.firedBy(t, "event", "stall")
	stalled.found(t, "stall")
	if !strings.Contains(stalled.Verdict, "LID") {
		t.Errorf("the verdict does not name the ends: %s", stalled.Verdict)
	}

	mock.Set(mockibdump.BadCompletion)
	d.AwaitStderr("got bad completion")
	d.await("a second ibdump", func() bool { return mock.Count("attached") == 2 })
	d.until("ib", "a gap", func(p policyStatus) bool { return p.State == "capturing" && p.Source == "ibdump" && p.Gaps > 0 })
	d.stop()
	if mock.Count("detached") != 2 {
		t.Error("the daemon ended before ibdump had detached")
	}
}

func TestIBDumpIsRunOnlyByNameAndWithItsCapability(t *testing.T) {
	const policy = "policies:\n  - {name: ib, device: mlx5_0, recorder: {memory: 4MiB}, source: "
	d, mock := onInfiniBand(t, policy+"auto}")
	d.until("ib", "no source", func(p policyStatus) bool { return p.Source == "none" })
	d.AwaitStderr("source: ibdump")

	// By now the daemon has given up CAP_SYS_ADMIN.
	d.configure(policy + "ibdump}")
	_, _ = d.try("reload") // The status tells how it went.
	d.until("ib", "the remedy", func(p policyStatus) bool { return strings.Contains(p.Error, "has 'source: ibdump' when it starts") })
	d.stop()
	if log, _ := mock.Log(); len(log) > 0 {
		t.Errorf("ibdump did this: %q", log)
	}
}
