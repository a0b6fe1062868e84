package filter

import (
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// The frames have no VLAN tags, behind which tcpdump does not look. RoCEv1 has addresses that no filter names, as tcpdump does not read them.
func TestFiltersSelectWhatTcpdumpSelects(t *testing.T) {
	testenv.Program(t, "tcpdump")
	var frames [][]byte
	for _, group := range []struct {
		version   roce.Version
		addresses []string
	}{
		{roce.V2, []string{"192.0.2.1", "192.0.2.2", "192.0.2.129", "10.1.2.3"}},
		{roce.V2, []string{"2001:db8::1", "2001:db8::2", "fe80::1"}},
		{roce.V1, []string{"203.0.113.1"}},
		{roce.V1, []string{"fd00::1"}},
	} {
		for _, src := range group.addresses {
			for _, dst := range group.addresses {
				b := roce.Builder{Version: group.version, SourcePort: 49152, Src: roce.GIDFrom(netip.MustParseAddr(src)), Dst: roce.GIDFrom(netip.MustParseAddr(dst))}
				frames = append(frames, b.Append(nil))
			}
		}
	}
	path := writeCapture(t, frames)
	for _, text := range []string{
		"udp", "udp port 4791", "port 4791", "udp dst port 4791", "portrange 4000-5000", "not udp port 4791", "ip", "ip6", "!ip", "ip or ip6",
		"ether proto 0x8915", "ether proto 0x0800", `ether proto \ip6`, "ip proto 17", `ip6 proto \udp`, "port 4791 || ether proto 0x8915",
		"src 192.0.2.1", "dst 2001:db8::2", "ip host 192.0.2.1", "ip6 src net 2001:db8::/32", "src and dst net 192.0.2.0/24", "src or dst 10.1.2.3",
		"net 192.0.2.0/25", "dst net 192.0.2.128 mask 255.255.255.128", "net 10", "net 10.1", "src net 192.0.2", "net 192.0.2.1",
		"host 192.0.2.1 or 192.0.2.2", "host 192.0.2.1 and 192.0.2.2", "not host 192.0.2.1 and 192.0.2.2", "src 192.0.2.1 || 10.1.2.3 || fe80::1",
		"host 192.0.2.1 and not 192.0.2.2", "host 192.0.2.1 and (192.0.2.2 or 10.1.2.3)", "dst host (192.0.2.1 or 192.0.2.2)",
		"src 192.0.2.1 or (dst 192.0.2.2) or 10.1.2.3", "udp port 4791&&!(src net 192.0.2.0/24||ip6)",
	} {
		out := filepath.Join(t.TempDir(), "out.pcap")
		selected, err := exec.Command("tcpdump", "-r", path, "-w", "-", text).Output()
		if err != nil {
			t.Fatalf("tcpdump %q: %v", text, err)
		}
		writeFile(t, out, string(selected))
		f := mustParse(t, text)
		got := slices.DeleteFunc(slices.Clone(frames), func(frame []byte) bool {
			var p roce.Packet
			return !p.Parse(frame) || !f.Match(&p)
		})
		if want := testenv.Frames(t, out); len(want) == 0 || !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%q selects %d frames, and in tcpdump %d", text, len(got), len(want))
		}
	}
}

func TestResembles(t *testing.T) {
	for want, texts := range map[bool][]string{
		true:  {"nak", "qpn 0x12", "!cm", "(nak)", "qnp 18", "tcp", "udp[8] = 4", "ip.src == 192.0.2.1", "RC QP 0x12", "nakk or rnr", "traddr=192.0.2.1"},
		false: {"nak.pcap", "run2", "day 2", "my capture", "-", "host/", "captures/nak", "192.0.2.1", ""},
	} {
		for _, text := range texts {
			if Resembles(text) != want {
				t.Errorf("%q: got %v", text, !want)
			}
		}
	}
}
