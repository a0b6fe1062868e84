package source

import (
	"slices"
	"testing"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

type fakeFlag struct {
	gaps   []packet.Gap
	closed bool
}

func (f *fakeFlag) Close() error { f.closed = true; return nil }

func (f *fakeFlag) Gaps() []packet.Gap {
	gaps := f.gaps
	f.gaps = nil
	return gaps
}

// The far end plays the NIC, which hands the netdev a copy of each frame that
// it sends, from the moment that the flag is set.
func TestSnifferFlagCopies(t *testing.T) {
	testenv.Root(t)
	for _, kind := range []Kind{SnifferFlag, Packet} {
		t.Run(string(kind), func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			network, err := netlab.New(netlab.Options{})
			must(err)
			defer network.Close()
			nic, err := network.Sender(netlab.Far)
			must(err)
			defer nic.Close()
			stack, err := network.Sender(netlab.Near)
			must(err)
			defer stack.Close()

			flag := &fakeFlag{gaps: []packet.Gap{{Reason: "link down"}}}
			o := &opening{
				Request:    Request{Kind: kind, Notify: func(string) {}},
				selections: []Selection{{Filter: &filter.Filter{}}},
				capturedBy: map[string][]string{},
			}
			o.holdFlag = func(string) (heldFlag, error) {
				received := (&roce.Builder{Version: roce.V1}).Append(nil)
				sent := (&roce.Builder{Version: roce.V1, SrcMAC: [6]byte(o.netdevs[0].HardwareAddr)}).Append(nil)
				must(stack.Send(sent))
				return flag, nic.Send(sent, received)
			}
			must(network.Do(func() error {
				must(o.addNetdevs(SnifferFlag, rdma.Target{}, netlab.Near))
				return o.openNetdevs()
			}))
			live := startLive(o.feeds, newBinder(nil, &Request{}), nil, nil)
			must(live.Stop())

			var directions []packet.Direction
			gaps := 0
			for batch := new(packet.Batch); live.Read(batch) == nil; gaps += len(batch.Gaps) {
				for _, f := range batch.Frames {
					directions = append(directions, f.Direction)
				}
			}
			stats, err := live.Stats()
			must(err)
			must(live.Close())
			if !slices.Equal(directions, []packet.Direction{packet.DirectionOut, packet.DirectionIn}) || gaps != 1 {
				t.Errorf("got frames going %v and %d gaps, want out, in and 1", directions, gaps)
			}
			if stats[0].Missed.Known || live.Interfaces()[0].Source != "sniffer-flag" || !flag.closed {
				t.Errorf("missed %v, interface %+v, flag closed %v", stats[0].Missed, live.Interfaces()[0], flag.closed)
			}
		})
	}
}
