package capfile

import (
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

// What follows is the content of testdata/formats/v1.*, and must not change.

var (
	storedGIDs = []netip.Addr{netip.MustParseAddr("fe80::1"), netip.MustParseAddr("192.0.2.1")}
	storedQPs  = []packet.QP{
		{Device: "mlx5_0", Port: 1, LQPN: 1, Type: "GSI", State: "RTS", PortGIDs: storedGIDs, Owner: packet.Owner{Command: "ib_core", Kernel: true}},
		{
			Device: "mlx5_0", Port: 1, LQPN: 18, RQPN: 19, Type: "RC", State: "RTS", PortGIDs: storedGIDs,
			Local: netip.MustParseAddrPort("192.0.2.1:40000"), Peer: netip.MustParseAddrPort("192.0.2.2:4420"),
			Owner: packet.Owner{PID: 4242, Command: `a "b"`, Job: packet.Job{Launcher: "mpi", Rank: 3}},
		},
		{Device: "mlx5_0", Port: 1, LQPN: 20, Type: "UD", State: "INIT", PortGIDs: storedGIDs},
	}
	storedGaps = []packet.Gap{
		{From: epoch + 1, To: epoch + 2, Reason: "queue full"},
		{From: epoch + 4, To: epoch + 5, Frames: packet.Exactly(4), Reason: "ring full", Interface: 1},
	}
	storedCounters   = []Counter{{Port: "mlx5_0:1", Name: "out_of_sequence", Samples: []Sample{{Time: epoch, Value: 7}, {Time: epoch + 9, Value: 1 << 63}}}}
	storedInterfaces = []Interface{
		{packet.Interface{Name: "eth2", Source: "tc", Link: 1, Notes: []string{"one limit", "another"}}, "qpn 0x12", packet.SnapHeaders, true, packet.Exactly(5)},
		{packet.Interface{Name: "eth3", Source: "afxdp", Link: 1}, "", 128, true, packet.Exactly(4)},
	}
	storedRecords = []Record{
		{Number: 1, Link: 1, Frame: packet.Frame{Data: frame(60), Time: epoch, Length: 60, Direction: packet.DirectionIn}, Context: true, ContextTime: epoch - 1e9, QPs: storedQPs[:1]},
		{Number: 2, Link: 1, Frame: packet.Frame{Data: frame(61), Time: epoch, Length: 1082, Direction: packet.DirectionOut}},
		{Number: 3, Link: 1, Frame: packet.Frame{Data: frame(62), Time: epoch + 2, Length: 62, Dropped: 5}, Comments: []string{"first", "second\nline"}, Gaps: storedGaps[:1], QPs: storedQPs[1:2]},
		{Number: 4, Link: 1, Frame: packet.Frame{Data: frame(63), Time: epoch + 3, Length: 63, Interface: 1, Direction: packet.DirectionIn}},
	}
)

func writeEverything(t *testing.T, path string) {
	t.Helper()
	first, added := storedInterfaces[0], storedInterfaces[1]
	w := must(Create(path, FormatOf(path), Header{
		Interfaces: []packet.Interface{first.Interface}, Filter: first.Filter, Snap: first.Snap,
		Application: "rocecap", Start: time.Unix(0, epoch), Comments: []string{"free text"}, QPs: storedQPs[:1],
	}))
	context := storedRecords[0].Frame
	context.Time = storedRecords[0].ContextTime
	w.WriteContext(context, epoch)
	w.WriteFrames([]packet.Frame{storedRecords[1].Frame})
	w.AddGap(storedGaps[0])
	w.AddQPs(storedQPs[1:2])
	w.WriteCommented(&storedRecords[2].Frame, storedRecords[2].Comments...)
	same(t, "index", must(w.AddInterface(added.Interface, added.Filter, added.Snap)), 1)
	w.WriteFrames([]packet.Frame{storedRecords[3].Frame})
	w.AddGap(storedGaps[1])
	w.AddQPs(storedQPs[2:])
	w.AddCounters(storedCounters)
	must(0, w.Close(time.Unix(0, epoch+10), []Counts{
		{Seen: packet.Exactly(20), RoCE: packet.Exactly(10), Missed: packet.Exactly(0), Matched: 7},
		{Missed: packet.Exactly(4), Matched: 1},
	}))
}

// storedAndFresh returns the file that the first release wrote, and the same from today's writer.
func storedAndFresh(t *testing.T, name string) []string {
	fresh := filepath.Join(t.TempDir(), name)
	writeEverything(t, fresh)
	return []string{filepath.Join(testenv.RepoDir(t), "testdata", "formats", name), fresh}
}

func TestOwnPcapngOpensWhole(t *testing.T) {
	for _, path := range storedAndFresh(t, "v1.pcapng") {
		records, info := read(t, path)
		same(t, path, records, storedRecords)
		same(t, path, *info, Info{
			Files:      []FileInfo{{Path: path, Format: "pcapng", Application: "rocecap", Frames: 4}},
			Interfaces: storedInterfaces, Dropped: packet.Exactly(9), End: epoch + 10, Gaps: storedGaps, QPs: storedQPs, Counters: storedCounters,
			Comments: []string{"free text"}, Trailing: Metadata{storedGaps[1:], storedQPs[2:]},
		})
	}
}

func TestOwnPcapOpensWhole(t *testing.T) {
	var want []Record
	for i, r := range storedRecords[1:] {
		want = append(want, Record{Number: uint64(i + 1), Link: 1, Frame: packet.Frame{Data: r.Data, Time: r.Time, Length: r.Length}})
	}
	for _, path := range storedAndFresh(t, "v1.pcap") {
		records, info := read(t, path)
		same(t, path, records, want)
		same(t, path, *info, Info{
			Files:      []FileInfo{{Path: path, Format: "pcap", Frames: 3}},
			Interfaces: []Interface{{Interface: packet.Interface{Link: 1}}},
		})
	}
}

// written returns a file of one frame, which follows a loss of 2.
func written(t *testing.T, counts Counts, counters ...Counter) string {
	path := filepath.Join(t.TempDir(), "capture")
	w := must(Create(path, Pcapng, Header{Interfaces: []packet.Interface{{Link: 1}}}))
	w.WriteFrames([]packet.Frame{{Data: frame(60), Dropped: 2}})
	w.AddCounters(counters)
	must(0, w.Close(time.Now(), []Counts{counts}))
	return path
}

func TestLoss(t *testing.T) {
	none, o := packet.Exactly(0), newPcapng()
	foreign := func(options ...[]byte) *builder { return newPcapng().iface(1).packet(0, 1, frame(60), options...) }
	ifDrop, osDrop, dropCount := o.option(5, uint64(3)), o.option(7, uint64(4)), o.option(4, uint64(3))
	placed := written(t, Counts{Missed: none, Matched: 3})
	for name, c := range map[string]struct {
		paths  []string
		want   string
		placed bool
	}{
		"placed":               {[]string{placed}, "2", true},
		"after the last frame": {[]string{written(t, Counts{Missed: none, Matched: 4})}, "3", false},
		"missed":               {[]string{written(t, Counts{Missed: packet.Exactly(5), Matched: 3})}, "7", false},
		"missed unknown":       {[]string{written(t, Counts{Matched: 3})}, "unknown", false},
		"copied from unknown":  {[]string{written(t, Counts{Missed: none, LossUnknown: true})}, "unknown", false},
		"no statistics":        {[]string{save(t, foreign().b)}, "unknown", false},
		"no counts":            {[]string{save(t, foreign().statistics(0).b)}, "unknown", false},
		"dumpcap":              {[]string{save(t, foreign().statistics(0, ifDrop).b)}, "3", false},
		"running totals":       {[]string{save(t, foreign().statistics(0, ifDrop).statistics(0, ifDrop, osDrop).b)}, "7", false},
		"stale statistics":     {[]string{save(t, foreign().statistics(0, ifDrop).packet(0, 2, frame(60)).b)}, "unknown", false},
		"counted twice":        {[]string{save(t, foreign(dropCount).statistics(0, ifDrop).b)}, "3", true},
		"every frame says":     {[]string{save(t, foreign(dropCount).b)}, "3", true},
		"one frame says":       {[]string{save(t, foreign(dropCount).packet(0, 2, frame(60)).b)}, "unknown", false},
		"both files say":       {[]string{placed, save(t, foreign(dropCount).b)}, "5", true},
		"one file says":        {[]string{placed, save(t, foreign().b)}, "unknown", false},
		"edited":               {[]string{save(t, foreign().statistics(0, o.option(1, "counts rocecap=1 written=2 dropped=0 missed=0 context=0")).b)}, "unknown", false},
	} {
		_, info := read(t, c.paths...)
		same(t, name, info.Dropped.String(), c.want)
		same(t, name+": placed", info.LossIsPlaced, c.placed)
	}
}

func TestSamplesAreKeptOrCounted(t *testing.T) {
	counter := Counter{Port: "rxe0:1", Name: "sent"}
	for i := range 120_000 {
		counter.Samples = append(counter.Samples, Sample{Time: epoch + int64(i), Value: 1<<63 + uint64(i)})
	}
	_, info := read(t, written(t, Counts{}, counter))
	kept := info.Counters[0].Samples
	same(t, "samples", kept, counter.Samples[:max(len(kept), 90_000)])
	mentions(t, info.Warnings[0], "no room for "+packet.Exactly(uint64(120_000-len(kept))).String()+" counter samples")
}

func TestCommentsOfLaterVersions(t *testing.T) {
	b := newPcapng().iface(1)
	b.packet(0, 1, frame(60), b.option(1, "novelty rocecap=1 key=value"), b.option(1, "gap rocecap=2 a=b"), b.option(1, "qps rocecap=2 a=b"))
	records, info := read(t, save(t, b.b))
	same(t, "comments", records[0].Comments, []string{"gap rocecap=2 a=b", "qps rocecap=2 a=b"})
	same(t, "warnings", len(info.Warnings), 1)
	mentions(t, info.Warnings[0], "newer rocecap")
}
