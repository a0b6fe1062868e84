package trigger

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/packet"
)

func TestTheJournalTellsAFailureFromADisconnect(t *testing.T) {
	ended := func(lqpn uint32, state, cause string) packet.QP {
		return packet.QP{
			Device: "mlx5_0", LQPN: lqpn, RQPN: 9, State: state, PeerGID: netip.MustParseAddr("192.0.2.2"), Destroyed: start,
			States: []packet.StateChange{{State: state, Time: start, Cause: cause}},
		}
	}
	clean, exited := ended(0x10, "ERR", ""), ended(0x11, "RTS", "")
	for name, c := range map[string]struct {
		qps           []packet.QP
		counter, want string
	}{
		"a disconnect":                     {[]packet.QP{clean, exited}, "", ""},
		"an event":                         {[]packet.QP{ended(0x12, "ERR", packet.CauseAccess)}, "", "QP 0x12 of mlx5_0 to 192.0.2.2 QP 0x9 entered the error state on an access error"},
		"a failure beside a disconnect":    {[]packet.QP{ended(0x12, "ERR", packet.CauseDevice), clean}, "a fatal counter", "QP 0x12 "},
		"a counter alone":                  {nil, "a fatal counter", "nothing shows which"},
		"a listing alone":                  {[]packet.QP{ended(0x12, "ERR", packet.CauseListed)}, "", ""},
		"a listing and a counter":          {[]packet.QP{ended(0x12, "ERR", packet.CauseListed), clean}, "a fatal counter", "QP 0x12 "},
		"a job that exits after a counter": {[]packet.QP{clean, exited}, "a fatal counter", "QP 0x11 of mlx5_0 to 192.0.2.2 QP 0x9 was closed"},
	} {
		w := NewWire([]config.Trigger{{Event: "qp-error"}})
		var firings []Firing
		var rose int64
		if c.counter != "" {
			rose = start.UnixNano()
		}
		listings := 0
		for at, changed := 0.0, c.qps; at < 20; at, changed = at+0.1, nil {
			firings = append(firings, w.EndBatch(&Batch{Now: second(at), Changed: changed, Unreported: rose, ListQPs: func() { listings++ },
				Evidence: func(*packet.QP) recorder.Trouble { return recorder.Trouble{What: c.counter} }})...)
		}
		if listings != min(len(c.counter), 1) || len(firings) != min(len(c.want), 1) || len(firings) == 1 && !strings.Contains(firings[0].Detail, c.want) {
			t.Errorf("%s: %v", name, firings)
		}
	}
}
