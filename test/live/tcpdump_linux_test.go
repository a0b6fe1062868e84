package live

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

func (p *process) files(pattern string) []string {
	p.t.Helper()
	paths, err := filepath.Glob(p.Path(pattern))
	must(p.t, err)
	return paths
}

func TestRotationBySizeLosesNoFrame(t *testing.T) {
	w := newWire(t)
	all, ring := w.capture("-C", "0.1"), w.capture("-C", "0.1", "-G", "1h", "-W", "3")
	frames := numbered(600, payload(1024))
	w.send(inbound, frames...)
	for _, capture := range []*process{all.interrupt(), ring.interrupt()} {
		capture.wantCounts(counts{Seen: 601, RoCE: 600, Matched: 600, Written: 600})
		var got [][]byte
		paths := capture.files("out_*.pcapng")
		for _, path := range paths {
			file := readPcapng(t, path)
			if info, err := os.Stat(path); err != nil || info.Size() > 100_000 || info.Mode() != 0o600 || !file.closed {
				t.Errorf("%s is too large, not private or not closed: %v", path, info)
			}
			got = append(got, framesGoing(inbound, file.records)...)
		}
		if capture == all {
			wantFrames(t, got, frames)
			wantCapinfos(t, paths[1], `Number of packets: +[1-9]`)
		} else if wantFrames(t, got, frames[len(frames)-len(got):]); len(paths) != 3 {
			t.Errorf("-W 3 left %q", paths)
		}
	}

	earlier := ring.files("out_*.pcapng")
	again := w.start("-C", "0.1", "-W", "3", "-w", ring.Path(captureFile)).ready()
	w.send(inbound, frame())
	again.interrupt()
	if now := ring.files("out_*.pcapng"); !strings.Contains(again.Stderr(), "no extended attributes") && (len(now) != 3 || !slices.Equal(now[:2], earlier[1:])) {
		t.Errorf("a restart turned %q into %q", earlier, now)
	}
}

func TestRotationOutlastsTheRemovalOfItsFiles(t *testing.T) {
	w := newWire(t)
	capture, frames := w.capture("-C", "1", "-W", "3"), numbered(20, payload(64))
	w.send(inbound, frames[:10]...)
	proc.Eventually(t, "a file", func() bool { return len(capture.files("out_*.pcapng")) == 1 })
	must(t, os.Remove(capture.files("out_*.pcapng")[0]))
	w.send(inbound, frames[10:]...)
	var got [][]byte
	for _, path := range capture.interrupt().files("out_*.pcapng") {
		got = append(got, framesGoing(inbound, readPcapng(t, path).records)...)
	}
	wantFrames(t, got, frames)
}

func TestRotationByTimeWritesNoEmptyFile(t *testing.T) {
	w := newWire(t)
	capture := w.start("-G", "100ms", "-w", "c-%Y.pcapng").ready()
	for n := range 2 {
		w.send(inbound, frame())
		proc.Eventually(t, "a file that the timer has closed", func() bool {
			paths := capture.files("c-2*.pcapng")
			if len(paths) <= n {
				return false
			}
			content, _ := os.ReadFile(paths[n])
			file, _ := parsePcapng(content)
			return file.closed && len(file.records) == 1
		})
	}
	if paths := capture.interrupt().files("c-*"); len(paths) != 2 {
		t.Errorf("two frames made %q", paths)
	}
}

func TestAnyTakesAFrameOnceAndOutlastsAnInterface(t *testing.T) {
	w := newWire(t)
	spare := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "spare0"}, PeerName: "spare1"}
	near := w.link(netlab.Near)
	must(t, w.Do(func() error {
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
		for _, link := range []netlink.Link{bridge, spare} {
			if err := netlink.LinkAdd(link); err != nil {
				return err
			}
			if err := netlink.LinkSetUp(link); err != nil {
				return err
			}
		}
		return netlink.LinkSetMaster(near, bridge)
	}))
	peer := w.link("spare1")
	must(t, w.Do(func() error { return netlink.LinkSetUp(peer) }))
	capture := run(t, w.Start, rocecap(t, "capture", "-nni", "any", "-s0", "-Uw", captureFile, "udp", "port", "4791")).ready()
	must(t, w.Do(func() error { return netlink.LinkDel(spare) }))
	capture.AwaitStderr("was removed")

	// The frame passes the bridge, its port and the port's peer.
	sender, err := w.Sender("br0")
	must(t, err)
	defer sender.Close()
	arrivals := w.listen(netlab.Far, 0x0800)
	sent := frame()
	must(t, sender.Send(sent))
	for !slices.Equal(arrivals.next(), sent) {
		continue
	}
	if records := capture.interrupt().records(); len(records) != 1 {
		t.Errorf("one frame was captured %d times: %s", len(records), capture.Stderr())
	}
}

func TestAListedNumberNamesItsInterface(t *testing.T) {
	w := newWire(t)
	list := run(t, w.Start, rocecap(t, "capture", "-D")).exits(0).Stdout()
	before, _, found := strings.Cut(list, "."+netlab.Near+" ")
	if !found || !strings.Contains(list, ".any ") {
		t.Fatalf("the list is %q", list)
	}
	cmd := rocecap(t, "capture", "-i", before[strings.LastIndex(before, "\n")+1:])
	cmd.Env = append(os.Environ(), "TZ=Asia/Kolkata")
	if said := run(t, w.Start, cmd).ready().interrupt().Stderr(); !strings.Contains(said, "capturing on "+netlab.Near) || !strings.Contains(said, "IST") {
		t.Errorf("it said %q", said)
	}
}

func TestForeignFlagsGetTheRocecapWay(t *testing.T) {
	w := newWire(t)
	for typed, want := range map[string]string{
		"-nvvv": "--json", "-X": "tcpdump -X", "-tttt": "TZ", "-Q in": "dst host", "-b files:3": "-W N", "-a duration:5": "--duration", "-Y x": "-f FILTER",
		"-C 1K -w f": "too small", "-W 3 -w f": "-C SIZE", "-C 1": "-w FILE", "-G 5 -w /dev/null": "a device", "-f nak cm": "join them", "-i any --mirror": "never apply to all",
	} {
		w.start(strings.Fields(typed)...).refuses(2, want)
	}
}
