package analyze

import (
	"encoding/binary"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestWhatTheCasesSay(t *testing.T) {
	for name, c := range map[string]struct{ whole, shared []string }{
		"nvme-reject-hsqsize.pcap": {whole: []string{"NVMe status 4, invalid queue size", "1025 entries on queue 0", "!see its log"}},
		"mpi-ring.pcapng.zst": {[]string{" 2 -> 0 ", " 0 -> 1 ", "!?"},
			[]string{"Capture whole frames", " 0 -> ?  -         911.6 KiB ", "!PROTOCOL"}},
		"dc-retry-exceeded-ib.pcap": {whole: []string{"8 InfiniBand,", "SL 0, VL 0, P_Key 0xffff", "!RoCE", "!DSCP", "!ECN"}},
	} {
		path, shared := filepath.Join(testenv.RepoDir(t), "testdata", "cases", name), filepath.Join(t.TempDir(), "shared.pcapng")
		says(t, []string{"analyze", "--mpi", path}, 0, c.whole...)
		if out, err := exec.CommandContext(t.Context(), testenv.Binary(t), "read", path, "--headers-only", "-w", shared).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if c.shared == nil {
			c.shared = c.whole
		}
		says(t, []string{"analyze", "--mpi", shared}, 0, c.shared...)
	}
}

func TestWhatThePageShowsOfTheCases(t *testing.T) {
	for name, words := range map[string][]string{
		"dc-retry-exceeded-ib.pcap":      {"InfiniBand frames", "SL 0, VL 0, P_Key 0xffff", "Ruled out: ", "!RoCE", "!DSCP", "!>ECN<"},
		"slow.pcapng":                    {"warning · latency", "Median latency", "<title>slow from 04:40:5"},
		"pfc-storm.pcap":                 {"cause: pfc", "Worst stretch"},
		"long-rtt-early-retransmit.pcap": {"warning · retry · cause: short-timeout"},
	} {
		says(t, []string{"analyze", filepath.Join(testenv.RepoDir(t), "testdata", "cases", name), "--html", "-"}, 0, words...)
	}
}

func TestAFileWithoutRoCESaysWhatItHolds(t *testing.T) {
	const bypass = "bypasses tcpdump"
	ethernet := func(etherType uint16, n int) [][]byte {
		return slices.Repeat([][]byte{append(binary.BigEndian.AppendUint16(make([]byte, 12), etherType), make([]byte, 46)...)}, n)
	}
	save := func(link packet.LinkType, frames ...[][]byte) string {
		view, path := rcsim.View{Link: link}, filepath.Join(t.TempDir(), "other.pcap")
		for i, data := range slices.Concat(frames...) {
			view.Frames = append(view.Frames, packet.Frame{Time: rcsim.Start.UnixNano() + int64(i)*1e9, Data: data, Length: uint32(len(data))})
		}
		if err := view.Write(path); err != nil {
			t.Fatal(err)
		}
		return path
	}
	var many [][]byte
	for etherType := range uint16(1000) {
		many = append(many, ethernet(0x7000+etherType, 1)...)
	}
	resume := roce.PauseOf(roce.MAC{2}, 3, 0)
	for path, words := range map[string][]string{
		filepath.Join(testenv.RepoDir(t), "testdata", "cases", "sflow-datagrams.pcap"): {"only sFlow with sampled RoCE headers", "!" + bypass},
		save(packet.LinkEthernet, ethernet(0x88cc, 1), ethernet(0x0806, 9)):            {"holds 90% ARP, 10% LLDP.", bypass},
		save(packet.LinkEthernet, ethernet(0x0806, 1), ethernet(0x8847, 3)):            {"holds 75% MPLS, 25% ARP.", "tunnel", "!" + bypass},
		save(packet.LinkEthernet, ethernet(0x0806, 9), ethernet(0x8847, 1)):            {bypass, "!tunnel"},
		save(packet.LinkEthernet, [][]byte{resume.Append(nil)}):                        {"only pause frames", "!" + bypass},
		save(packet.LinkEthernet, many):                                                {"holds 95% unidentified frames, 0.10% EtherType 0x7000"},
		save(242, ethernet(0, 2)):                                                      {"only IPoIB", "rocecap ibdump", "!" + bypass},
	} {
		says(t, []string{"analyze", path}, 0, words...)
		says(t, []string{"read", path}, 0, words...)
	}
}
