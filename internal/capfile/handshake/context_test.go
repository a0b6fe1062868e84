package handshake

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	client = roce.GIDFrom(netip.MustParseAddr("192.0.2.1"))
	server = roce.GIDFrom(netip.MustParseAddr("192.0.2.2"))
	other  = roce.GIDFrom(netip.MustParseAddr("192.0.2.3"))
)

func message(src, dst roce.GID, kind roce.CMKind, local, remote, qpn uint32) packet.Frame {
	b := roce.Builder{Src: src, Dst: dst}
	b.SetCM(roce.CM{Kind: kind, LocalID: local, RemoteID: remote, QPN: qpn})
	return packet.Frame{Data: b.Append(nil)}
}

func req(id, qpn uint32) packet.Frame { return message(client, server, roce.CMReq, id, 0, qpn) }
func rep(id, qpn uint32) packet.Frame { return message(server, client, roce.CMRep, id+100, id, qpn) }
func rtu(id uint32) packet.Frame      { return message(client, server, roce.CMRTU, id, id+100, 0) }

func data(src, dst roce.GID, qpn uint32) packet.Frame {
	b := roce.Builder{Src: src, Dst: dst, Opcode: roce.OpSendOnly, QPN: qpn}
	return matched(packet.Frame{Data: b.Append(nil)})
}

func matched(f packet.Frame) packet.Frame {
	f.Filters = 1
	return f
}

// play returns the positions of the frames that a file ends up with.
func play(m *Memory, file *File, frames ...packet.Frame) (written []int64) {
	for i, f := range frames {
		f.Time, f.Data = int64(i), slices.Clone(f.Data)
		if file.Concerns(&f) {
			m.Observe(&f)
			if f.Filters != 0 {
				for _, context := range file.Before(&f) {
					written = append(written, context.Time)
				}
			}
		}
		if f.Filters != 0 {
			written = append(written, f.Time)
		}
		clear(f.Data) // as a source reuses its memory
	}
	return written
}

func TestWhatAFileGets(t *testing.T) {
	type frames = []packet.Frame
	up, down := data(client, server, 20), data(server, client, 10)
	open := frames{req(1, 10), rep(1, 20), rtu(1)}
	then := func(more ...packet.Frame) frames { return slices.Concat(open, more) }
	for name, c := range map[string]struct {
		frames frames
		want   []int64
	}{
		"once":             {then(up, down, up), []int64{0, 1, 2, 3, 4, 5}},
		"either direction": {then(down), []int64{0, 1, 2, 3}},
		"no RTU":           {frames{req(1, 10), rep(1, 20), up, rtu(1), up}, []int64{0, 1, 2, 4}},
		"no REP":           {frames{req(1, 10), down}, []int64{1}},
		"no REQ":           {frames{rep(1, 20), up}, []int64{1}},
		"other flows":      {then(data(client, server, 10), data(other, server, 20), data(client, server, 20+qpnBuckets)), []int64{3, 4, 5}},
		"all matched":      {frames{matched(open[0]), matched(open[1]), matched(open[2]), up}, []int64{0, 1, 2, 3}},
		"client matched":   {frames{matched(open[0]), open[1], matched(open[2]), up}, []int64{0, 1, 2, 3}},
		"server matched":   {frames{open[0], matched(open[1]), open[2], down}, []int64{0, 1, 3}},
		"repeats":          {frames{open[0], open[0], open[1], open[1], up, open[0], open[1], up}, []int64{0, 2, 4, 7}},
		"reused QPN":       {then(up, req(2, 11), rep(2, 20), up, down), []int64{0, 1, 2, 3, 4, 5, 6, 7}},
		"stale partner":    {then(req(2, 11), rep(2, 20), down), []int64{5}},
		"reused id":        {then(req(1, 11), rep(1, 21), up, data(client, server, 21)), []int64{5, 3, 4, 6}},
		"client leaves":    {then(message(client, server, roce.CMDReq, 1, 101, 20), up), []int64{4}},
		"server leaves":    {then(message(server, client, roce.CMDReq, 101, 1, 10), up), []int64{4}},
		"another leaves":   {then(message(client, server, roce.CMDReq, 1, 7, 20), up), []int64{0, 1, 2, 4}},
		"rejected":         {frames{open[0], message(server, client, roce.CMRej, 0, 1, 0), open[1], up}, []int64{3}},
	} {
		m := NewMemory(8, ethernet)
		if got := play(m, m.NewFile(), c.frames...); !slices.Equal(got, c.want) {
			t.Errorf("%s: the file has %v, want %v", name, got, c.want)
		}
	}
}

func TestEachFileStandsAlone(t *testing.T) {
	m := NewMemory(8, ethernet)
	first, up := m.NewFile(), data(client, server, 20)
	play(m, first, req(1, 10), rep(1, 20), up)
	second := m.NewFile()
	if first.Concerns(&up) || !second.Concerns(&up) {
		t.Error("only the file that lacks the handshake should look at frames")
	}
	first.Close()
	want := []packet.Frame{req(1, 10), rep(1, 20)}
	if got := second.Before(&up); !slices.EqualFunc(got, want, func(a, b packet.Frame) bool { return slices.Equal(a.Data, b.Data) }) {
		t.Errorf("the second file got %v", got)
	}
}

func TestUnansweredRequestsEvictOnlyEachOther(t *testing.T) {
	m := NewMemory(8, ethernet)
	file := m.NewFile()
	play(m, file, req(1, 10), rep(1, 20))
	for id := range uint32(50) {
		play(m, file, req(1000+id, 1000+id))
	}
	if got := play(m, file, data(client, server, 20)); len(got) != 3 || m.Evicted() != 48 {
		t.Errorf("the file has %v, and %d were evicted", got, m.Evicted())
	}
}

func TestAnyOrderOfMessagesStaysBounded(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	hosts := []roce.GID{client, server}
	kinds := []roce.CMKind{roce.CMReq, roce.CMReq, roce.CMRep, roce.CMRep, roce.CMRep, roce.CMRTU, roce.CMRej, roce.CMDReq}
	m := NewMemory(4, ethernet)
	file := m.NewFile()
	for range 50000 {
		src, dst, qpn := hosts[random.IntN(2)], hosts[random.IntN(2)], 2+random.Uint32N(12)
		f := message(src, dst, kinds[random.IntN(len(kinds))], random.Uint32N(3), random.Uint32N(3), qpn)
		f.Filters = random.Uint32N(2)
		play(m, file, f, data(src, dst, 2+random.Uint32N(12)))
		n := m.connected.Len()
		if n > 4 || m.unanswered.Len() > 1 || len(m.exchanges) != n+m.unanswered.Len() ||
			len(m.flows) < n || len(m.flows) > 2*n || len(file.pending) > n || len(file.held) > len(m.exchanges) {
			t.Fatalf("%d connected, but %d exchanges, %d flows, %d pending, %d held",
				n, len(m.exchanges), len(m.flows), len(file.pending), len(file.held))
		}
	}
	if m.Evicted() == 0 {
		t.Error("the memory never filled")
	}
}

var ethernet = []packet.Interface{{Link: packet.LinkEthernet}}
