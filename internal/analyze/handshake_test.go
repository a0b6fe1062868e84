package analyze

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestEachNVMeRefusalIsNamed(t *testing.T) {
	const tcpPorts = 0x0106 << 16
	refuse := func(port roce.ServiceID, status uint16) *Report {
		s := newScript(t)
		// RDMA-CM's addresses come first, and then queue 3 with 128 entries.
		private := append(make([]byte, 36), 0, 0, 3, 0, 128, 0, 127, 0)
		if private[1] = 4 << 4; port != roce.NVMePort {
			private = private[:36]
		}
		s.cm(false, roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: 0x11, ServiceID: tcpPorts | port, Transport: roce.RC, PrivateData: private})
		s.cm(true, roce.CM{Kind: roce.CMRej, RemoteID: 1, Reason: roce.RejectByApplication, PrivateData: binary.LittleEndian.AppendUint16([]byte{0, 0}, status)})
		return s.finish()
	}
	for i, words := range [][2]string{{"length", "NVMe host"}, {"format", "NVMe host"}, {"queue 3", "--nr-io-queues"},
		{"invalid queue size for sending (HSQSIZE); the host asked for 128 entries", "Lower --queue-size"}, {"HRQSIZE", "Lower --queue-size"},
		{"no resources", "free memory"}, {"IRD", "max_qp_rd_atom"}, {"ORD", "max_qp_rd_atom"}, {"controller ID", "connect again"}, {"unknown", "manual"}} {
		f := refuse(roce.NVMePort, uint16(i+1)).Findings[0]
		if !strings.Contains(f.Summary, fmt.Sprintf("NVMe status %d, ", i+1)) || !strings.Contains(f.Summary, words[0]) || !strings.Contains(f.Advice, words[1]) {
			t.Errorf("status %d gives %s", i+1, f)
		}
	}
	if verdict := refuse(7174, 4).Verdict; strings.Contains(verdict, "NVMe") || !strings.Contains(verdict, "see its log") {
		t.Errorf("another program's refusal gives %s", verdict)
	}
}

func TestAdviceOnASilentPeerFitsTheLink(t *testing.T) {
	for version, words := range map[roce.Version][2]string{roce.V2: {"UDP port 4791", "ibstat"}, roce.V1: {"no router", "UDP"}, roce.IB: {"P_Key 0x", "RoCE"}} {
		s := newScript(t)
		b := roce.Builder{Version: version, Src: hostA, Dst: hostB}
		b.SetCM(roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: 0x11})
		r := &s.record
		if r.Data = b.Append(nil); version == roce.IB {
			r.Link, r.Data = packet.LinkType(247), b.AppendInfiniBand(nil, roce.LRH{SLID: 1, DLID: 2})
		}
		var p roce.Packet
		if r.Length = uint32(len(r.Data)); !p.ParseLink(r.Link, r.Data) {
			t.Fatalf("%v cannot be parsed", version)
		}
		for range 4 {
			r.Number++
			s.wait(4 * time.Second)
			s.analyzer.Add(r, &p)
		}
		if verdict := s.finish().Verdict; !strings.Contains(verdict, words[0]) || strings.Contains(verdict, words[1]) {
			t.Errorf("%v: %s", version, verdict)
		}
	}
}
