package peer

import (
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

func without(views [2]rcsim.View, side, i int) [2]rcsim.View {
	views[side].Frames = slices.Delete(slices.Clone(views[side].Frames), i, i+1)
	return views
}

func TestOneMissingFrameIsNotTheNetworks(t *testing.T) {
	for seed := range uint64(100) {
		config, r := randomConfig(seed)
		config.Loss, config.Messages, config.NotReady, config.Talkative = [2]float64{}, 6, 0.3*float64(seed%2), seed%3 == 0
		run := rcsim.Run(config)
		for side := range run.Views {
			for range 3 {
				i := r.IntN(len(run.Views[side].Frames))
				if c := compareViews(t, without(run.Views, side, i), ".pcap"); len(c.Lost) > 0 {
					t.Errorf("seed %d, without frame %d of side %d: %s", seed, i+1, side, printed(t, c))
				}
			}
		}
	}
}

// secondView returns a recording as two ends of a faultless link would have captured it.
func secondView(t *testing.T, name string) (views [2]rcsim.View) {
	const transit, sourceMAC = 1000, 6
	frames := testenv.Frames(t, recorded(name))
	for side := range views {
		views[side] = rcsim.View{Link: packet.LinkEthernet, Snap: packet.SnapFull, Dropped: packet.Exactly(0)}
		for i, data := range frames {
			f := packet.Frame{Data: data, Length: uint32(len(data)), Time: rcsim.Start.UnixNano() + int64(i)*200*transit, Direction: packet.DirectionOut}
			if slices.Equal(data[sourceMAC:][:6], frames[0][sourceMAC:][:6]) != (side == 0) {
				f.Time, f.Direction = f.Time+transit, packet.DirectionIn
			}
			views[side].Frames = append(views[side].Frames, f)
		}
	}
	return views
}

func TestNoKindOfMissingFrameIsTheNetworks(t *testing.T) {
	for _, name := range []string{"03a-ud", "03b-uc", "04-ipv6", "07-rnr-exceeded", "09-remote-access", "14-rping-cm"} {
		views := secondView(t, name)
		for i := range min(len(views[0].Frames), 24) {
			for side := range views {
				if c := compareViews(t, without(views, side, i), ".pcap"); len(c.Lost) > 0 || c.Relation != TwoEnds {
					t.Errorf("%s, without frame %d of side %d: %s", name, i+1, side, printed(t, c))
				}
			}
		}
	}
}

func TestCaptureThatStatesItsLossShowsHarmlessLoss(t *testing.T) {
	views := secondView(t, "03b-uc")
	i := len(views[0].Frames) / 2
	receiver := slices.IndexFunc(views[:], func(v rcsim.View) bool { return v.Frames[i].Direction == packet.DirectionIn })
	views = without(views, receiver, i)
	if c := compareViews(t, views, "."+capfile.Pcapng.String()); len(c.Lost) != 1 || c.Lost[0].Frame != uint64(i+1) {
		t.Error(printed(t, c))
	}
	if c := compareViews(t, views, ".pcap"); !strings.Contains(printed(t, c), "1 uncertain") {
		t.Error(printed(t, c))
	}
}

func TestRepeatedCMMessageWasLost(t *testing.T) {
	views := secondView(t, "14-rping-cm")
	// The REP is lost, and sent again under another PSN.
	const reply, lastOfPSN = 1, 53
	lost := views[1].Frames[reply]
	lost.Data, lost.Time = slices.Clone(lost.Data), lost.Time-1000
	lost.Data[lastOfPSN] ^= 0x80
	views[1].Frames = slices.Insert(views[1].Frames, reply, lost)
	if c := compareViews(t, views, ".pcap"); len(c.Lost) != 1 || c.Lost[0].QPN != 1 {
		t.Error(printed(t, c))
	}
}

func TestLossIsFoundBesideAMissingFrame(t *testing.T) {
	found, all, blamed := 0, 0, 0
	for seed := range uint64(100) {
		config, r := randomConfig(seed)
		run := rcsim.Run(config)
		side := int(seed % 2)
		i := r.IntN(len(run.Views[side].Frames))
		// Another EtherType takes the frame out, and keeps the numbers of the rest.
		run.Views[side].Frames[i].Data = make([]byte, 60)
		run.Views[side].Frames[i].Length = 60
		c := compareViews(t, run.Views, ".pcap")
		_, wrong := score(c, run.Truth)
		run.Lost = slices.DeleteFunc(run.Lost, func(l rcsim.Lost) bool { return !run.Resent(l) })
		right, _ := score(c, run.Truth)
		found, all, blamed = found+right, all+len(run.Lost), blamed+len(wrong)
	}
	// A frame that is missing in the midst of a real loss's retry cannot be told from that loss.
	if t.Logf("found %d of %d, and %d wrongly", found, all, blamed); found < all*3/4 || blamed > 10 {
		t.Fail()
	}
}
