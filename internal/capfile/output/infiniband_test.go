package output

import (
	"bytes"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var nativePort = []packet.Interface{{Name: "mlx4_0:1", Source: "verbs", Link: packet.LinkERF}}

// nativeBatch has an unmatched handshake between LIDs 1 and 2, a send to its
// QPN from a third LID, and a send of the connection, which alone has a GRH.
func nativeBatch() *packet.Batch {
	batch := &packet.Batch{QPs: []packet.QP{{Device: "mlx4_0", Port: 1, LQPN: 0x11}}}
	add := func(lrh roce.LRH, b roce.Builder, filters uint32) {
		b.PKey = 0xffff
		data := ibframe.ERF(ibframe.Packet(lrh, b))
		batch.Frames = append(batch.Frames, packet.Frame{Data: data, Length: uint32(len(data)), Filters: filters})
	}
	var request, reply roce.Builder
	request.SetCM(roce.CM{Kind: roce.CMReq, LocalID: 5, QPN: 0x11})
	reply.SetCM(roce.CM{Kind: roce.CMRep, LocalID: 6, RemoteID: 5, QPN: 0x12})
	add(roce.LRH{SLID: 1, DLID: 2}, request, 0)
	add(roce.LRH{SLID: 2, DLID: 1}, reply, 0)
	send := builder()
	send.Src, send.Dst = roce.GIDFrom(netip.MustParseAddr("fe80::1")), roce.GIDFrom(netip.MustParseAddr("fe80::2"))
	add(roce.LRH{SLID: 3, DLID: 2, SL: 4, VL: 1}, send, 1)
	add(roce.LRH{SLID: 1, DLID: 2, Global: true}, send, 1)
	return batch
}

func TestInfiniBandAsText(t *testing.T) {
	var out bytes.Buffer
	s := NewText(&out, nativePort, Options{})
	must(t, s.Write(nativeBatch()))
	for _, want := range []string{
		" ib lid 3 > lid 2 sl 4 vl 1 RC_SEND_ONLY qpn 0x12 psn 0 payload 68\n",
		" ib lid 1 > lid 2 fe80::1 > fe80::2 RC_SEND_ONLY qpn 0x12 psn 0 payload 68\n",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestInfiniBandFileHasContextAndQPs(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.pcapng")
	w, err := capfile.Create(path, capfile.Pcapng, capfile.Header{Interfaces: nativePort})
	must(t, err)
	s := NewFile(w, Options{})
	must(t, s.Write(nativeBatch()))
	_, err = s.Close(nil)
	must(t, err)
	got := testenv.Tshark(t, "-r", path, "-T", "fields", "-E", "separator=|",
		"-e", "infiniband.lrh.slid", "-e", "infiniband.mad.attributeid", "-e", "frame.comment")
	const context = "context rocecap=1 time=1970-01-01T00:00:00.000000000Z\n"
	want := "3||port rocecap=1 device=mlx4_0 port=1,qps rocecap=1 device=mlx4_0 port=1 lqpn=17\n" +
		"1|0x0010|" + context + "2|0x0013|" + context + "1||\n"
	if got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
