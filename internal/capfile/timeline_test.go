package capfile

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

// longestTimeline has series that no run shortens.
func longestTimeline(port string, series int) Timeline {
	t := Timeline{Port: port, Start: time.Unix(1700000000, 0).UTC(), Seconds: MaxTimelineSeconds, LinkDown: PerSecond{7, []packet.Count{{}, packet.Exactly(1)}}}
	values := make([]packet.Count, t.Seconds)
	for i := range values {
		values[i] = packet.Exactly(math.MaxUint64 - uint64(i))
	}
	for i := range series {
		t.Series = append(t.Series,
			TimelineSeries{Of: "eth0", Name: fmt.Sprint("busy", i), Class: "pause", Priority: new(i % 8), PerSecond: Trimmed(values)},
			TimelineSeries{Of: port, Name: fmt.Sprint("still \"\x1b", i), Class: "loss", PerSecond: Trimmed(nil)})
	}
	a, b := flow.LIDAddr(7), flow.Addr{0: 0xfd, 15: 1}
	t.Peers = []PeerSeries{{a, b, Trimmed(values), Trimmed(values[:9]), Trimmed(nil), t.LinkDown}, {b, a, Trimmed(nil), Trimmed(nil), Trimmed(values[:1]), Trimmed(nil)}}
	t.Slowdowns = []Slowdown{{Src: a, Dst: b, From: t.Start, To: t.Start.Add(time.Minute), Usual: 5, During: 200, Ended: true, Partial: true, Retransmissions: 1, CNPs: 2, Marked: 3,
		Timed: 6, Intermittent: true, Worst: 900, WorstFor: time.Second}}
	t.PeersOmitted, t.SlowdownsOmitted = 4, 5
	return t
}

func saveTimelines(t *testing.T, timelines ...Timeline) string {
	w, path := create(t, Pcapng, twoPorts())
	w.WriteFrames(numbered(3, 60))
	w.AddTimelines(timelines...)
	noError(t, w.Close(time.Now(), nil))
	return path
}

func TestTimelinesComeBackOnce(t *testing.T) {
	first, second := longestTimeline("mlx5_0:1", 9), longestTimeline("mlx5_1:1", 1)
	both := saveTimelines(t, first, second)
	_, info := read(t, both, saveTimelines(t, second))
	same(t, "the timelines", info.Timelines, []Timeline{first, second})
	same(t, "warnings and free text", strings.Join(append(info.Warnings, info.Comments...), ""), "a remark")
	same(t, "the size", int64(len(contents(t, both))-len(contents(t, saveTimelines(t)))), first.Size()+second.Size())
	same(t, "tshark's frames", testenv.Tshark(t, "-r", both, "-T", "fields", "-e", "frame.number"), "1\n2\n3\n")
}

func TestTimelinesThatDoNotFitAreOnTheRecord(t *testing.T) {
	long := longestTimeline("mlx5_0:1", 200)
	long.Peers = nil
	path := saveTimelines(t, long)
	_, info := read(t, path)
	kept := len(info.Timelines[0].Series)
	mentions(t, strings.Join(info.Warnings, "\n"), fmt.Sprintf("no room for %d counter samples", (400-kept)*MaxTimelineSeconds))
	agreeWithCapinfos(t, []string{path})
}

func TestDamagedTimelinesAreWarnedOf(t *testing.T) {
	for fields, want := range map[string]string{
		`seconds=3 link_down="2*0"`:                          "link_down",
		`seconds=3 link_down="99999999999*0"`:                "link_down",
		`seconds=99999999999 link_down=0`:                    "seconds",
		`seconds=2 link_down="2*0" name=a rises="1 -1"`:      "rises",
		`seconds=1 link_down=0 name=a priority=x rises=0`:    "priority",
		`seconds=1 link_down=0 peer="a -> b" bytes=1`:        "peer",
		`seconds=1 link_down=0 peer="::1 -> ::2" cnps="1 2"`: "cnps",
		`seconds=1 link_down=0 slow="::1 -> ::2" from=now`:   "from",
	} {
		b := newPcapng().iface(1)
		b.statistics(0, b.option(optComment, []byte("timeline rocecap=1 port=a start=2023-11-14T22:13:20.000000000Z "+fields)))
		_, info := read(t, save(t, b.b))
		mentions(t, strings.Join(info.Warnings, "\n"), "a timeline comment lacks a valid "+want)
	}
}
