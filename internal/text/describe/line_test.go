package describe_test

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/internal/text/describe"
	"github.com/rocecap/rocecap/roce"
)

func lineOf(t *testing.T, frame []byte) string {
	t.Helper()
	var p roce.Packet
	if !p.Parse(frame) {
		t.Fatalf("not RoCE: %x", frame)
	}
	return string(describe.AppendLine(nil, &p))
}

func TestRecordedFrames(t *testing.T) {
	const out, back = "v2 192.0.2.1 > 192.0.2.2 ", "v2 192.0.2.2 > 192.0.2.1 "
	for _, c := range []struct {
		file  string
		index int
		want  string
	}{
		{"01-rc-send", 2, out + "dscp 26 RC_SEND_LAST qpn 0x12 psn 4098 payload 952"},
		{"01-rc-send", 3, back + "dscp 26 RC_ACK qpn 0x11 psn 4098 msn 1"},
		{"02-rc-ops", 8, out + "RC_FETCH_ADD qpn 0x14 psn 4102 addr 0x5646633ea000 rkey 0x32e add 5"},
		{"02-rc-ops", 9, back + "RC_ATOMIC_ACK qpn 0x12 psn 4102 msn 3 original 100"},
		{"02-rc-ops", 10, out + "RC_COMPARE_SWAP qpn 0x14 psn 4103 addr 0x5646633ea000 rkey 0x32e compare 105 swap 777"},
		{"02-rc-ops", 28, out + "RC_WRITE_ONLY_IMM qpn 0x16 psn 4100 addr 0x562cbc969000 rkey 0x40e length 61 imm 0xcafe0004 payload 61"},
		{"03a-ud", 0, out + "UD_SEND_ONLY qpn 0x17 psn 8116217 src-qpn 0x14 qkey 0x11111111 payload 512"},
		{"04-ipv6", 21, "v2 2001:db8::2 > 2001:db8::1 CM REP qpn 0x1 psn 0: local-qpn 0x1e start-psn 2862058 rnr-retries infinite id 0x7f8aa6e remote-id 0x4f8aa6e"},
		{"04-ipv6", 59, "v2 2001:db8::1 > 2001:db8::2 CM DREQ qpn 0x1 psn 2: remote-qpn 0x1e id 0x4f8aa6e remote-id 0x7f8aa6e"},
		{"05-vlan", 3, "v2 198.51.100.2 > 198.51.100.1 vlan 100 prio 3 RC_ACK qpn 0x19 psn 4098 msn 1"},
		{"06a-loss-seqnak", 15, back + "RC_ACK qpn 0x11 psn 4106 msn 3 NAK sequence error"},
		{"07-rnr-exceeded", 7, back + "RC_ACK qpn 0x1a psn 4099 msn 3 RNR NAK wait 10.24ms"},
		{"09-remote-access", 7, back + "RC_ACK qpn 0x1b psn 4099 msn 3 NAK remote access error"},
		{"10-cm-reject", 0, out + "CM REQ qpn 0x1 psn 3: RC port 7999 src-port 55300 local-qpn 0x1c start-psn 8623001 mtu 4096 timeout 536.87ms retries 7 rnr-retries infinite id 0x6f8aa6e"},
		{"10-cm-reject", 1, back + "CM REJ qpn 0x1 psn 2: invalid service id (no listener), reason 8 id 0x0 remote-id 0x6f8aa6e"},
		{"12-nvmeof", 7, back + "RC_SEND_ONLY_INV qpn 0x14 psn 1475664 invalidate 0x6d2 payload 16"},
	} {
		frames := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata", "softroce", c.file+".pcap"))
		if got := lineOf(t, frames[c.index]); got != c.want {
			t.Errorf("%s, frame %d:\n got %s\nwant %s", c.file, c.index+1, got, c.want)
		}
	}
}

func TestAdaptersRoCEv1Request(t *testing.T) {
	got := lineOf(t, testenv.Frames(t, testenv.Public(t, "rocev1-cm-req.pcap"))[0])
	const want = "v1 12.12.12.2 > 12.12.12.1 CM REQ qpn 0x1 psn 1390: RC port 18515 src-port 49647 local-qpn 0x279 "
	if !strings.HasPrefix(got, want) {
		t.Errorf("\n got %s\nwant %s...", got, want)
	}
}

func cmBuilder(cm roce.CM) (b roce.Builder) {
	b.SetCM(cm)
	return b
}

func frameOf(b roce.Builder) []byte {
	b.PKey ^= 0xffff // so that leaving it out gives the default partition
	return b.Append(nil)
}

// rareFrames are those that the recordings lack, by their line after the addresses.
func rareFrames() map[string][]byte {
	request := roce.CM{Kind: roce.CMReq, Transport: roce.XRC, MTU: 9}
	request.SetAddresses(netip.MustParseAddrPort("192.0.2.1:5"), netip.MustParseAddrPort("192.0.2.2:6"))
	ack := frameOf(roce.Builder{Opcode: roce.OpAck})
	return map[string][]byte{
		"vlan 1 vlan 2 prio 7 pkey 0x8001 CNP qpn 0x0 psn 0": frameOf(roce.Builder{Opcode: roce.OpCNP, VLANs: []uint16{1, 0xe002}, PKey: ^uint16(0x8001)}),
		"OPCODE_0xe0 qpn 0x0 psn 0 payload 3 CE":             frameOf(roce.Builder{Opcode: 0xe0, TrafficClass: 3, Payload: []byte("\x1b[m")}),
		"XRC_SEND_ONLY qpn 0x0 psn 0 srqn 0x9":               frameOf(roce.Builder{Opcode: roce.XRC | roce.OpSendOnly, SRQN: 9}),
		"RC_ACK qpn 0x0 psn 0 msn 0 NAK syndrome 0x64":       frameOf(roce.Builder{Opcode: roce.OpAck, AETH: roce.AETH{Syndrome: 0x64}}),
		"RC_ACK qpn 0x0 psn 0 msn 0 reserved syndrome 0x40":  frameOf(roce.Builder{Opcode: roce.OpAck, AETH: roce.AETH{Syndrome: 0x40}}),
		"RC_ACK qpn 0x0 psn 0 [syndrome not captured]":       ack[:len(ack)-5],
		"CM REQ qpn 0x1 psn 0 [cut short]":                   frameOf(cmBuilder(request))[:128],
		"CM unknown qpn 0x1 psn 0: attribute 0x1":            frameOf(cmBuilder(roce.CM{Kind: 1})),
		"CM MRA qpn 0x1 psn 0: wait 4294.97ms id 0x0":        frameOf(cmBuilder(roce.CM{Kind: roce.CMMRA, ServiceTimeout: 20})),
		"CM SIDR_REQ qpn 0x1 psn 0: service 0x77 id 0x0":     frameOf(cmBuilder(roce.CM{Kind: roce.CMSIDRReq, ServiceID: 0x77})),

		"RC_FLUSH qpn 0x0 psn 0 selectivity 1 placement 2 addr 0x0 rkey 0x0 length 0": frameOf(
			roce.Builder{Opcode: roce.OpFlush, FETH: roce.FETH{Selectivity: 1, Placement: 2}}),
		"CM REQ qpn 0x1 psn 0: XRC port 6 src-port 5 ip 192.0.2.1 > 192.0.2.2 local-qpn 0x0 start-psn 0 " +
			"invalid-mtu-code 9 timeout infinite retries 0 rnr-retries 0 id 0x0": frameOf(cmBuilder(request)),
	}
}

func TestRareFrames(t *testing.T) {
	for want, frame := range rareFrames() {
		if got := strings.TrimPrefix(lineOf(t, frame), "v2 :: > :: "); got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

func TestAnyCutIsPrintableAndDoesNotAllocate(t *testing.T) {
	var frames [][]byte
	for _, frame := range rareFrames() {
		frames = append(frames, frame)
	}
	for _, path := range testenv.SoftRoCE(t) {
		all := testenv.Frames(t, path)
		frames = append(frames, all[:min(len(all), 32)]...)
	}
	buffer := make([]byte, 0, 512)
	allocations := testing.AllocsPerRun(1, func() {
		var p roce.Packet
		for _, frame := range frames {
			for n := range min(len(frame), 350) + 1 {
				if !p.Parse(frame[:n:n]) {
					continue
				}
				for _, c := range describe.AppendLine(buffer, &p) {
					if c < ' ' || c > '~' {
						t.Fatalf("byte %#x in the line of %x", c, frame[:n])
					}
				}
			}
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
