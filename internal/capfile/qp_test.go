package capfile

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

var portGIDs = []netip.Addr{netip.MustParseAddr("fe80::1"), netip.MustParseAddr("192.0.2.1")}

func connectedQPs(first, count int) []packet.QP {
	qps := make([]packet.QP, count)
	for i := range qps {
		n := first + i
		qps[i] = packet.QP{
			Device: "mlx5_0", Port: 1, LQPN: uint32(n), RQPN: uint32(n + 1), Type: "RC", State: "RTS", PortGIDs: portGIDs,
			Local: netip.MustParseAddrPort("192.0.2.1:4420"), Peer: netip.MustParseAddrPort("[2001:db8::2]:50000"),
			Owner: packet.Owner{PID: 1000 + n, Command: "python3", Job: packet.Job{Launcher: "torch", Rank: n % 8}},
		}
	}
	return qps
}

func options(t *testing.T, b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		more := true
		noError(t, littleEndian.eachOption(b, func(code uint16, value []byte) { more = more && yield(code, value) }))
	}
}

// recordedQPs returns a file's QPs by the type of block that they are on, and its qps_omitted.
func recordedQPs(t *testing.T, file []byte) (byBlock map[uint32][]packet.QP, omitted int) {
	t.Helper()
	byBlock = map[uint32][]packet.QP{}
	var reader qpReader
	for ; len(file) > 0; file = file[le.Uint32(file[4:]):] {
		kind := le.Uint32(file)
		var start int
		switch kind {
		case blockInterface:
			start = 16
		case blockStatistics:
			start = 20
		case blockPacket:
			start = packetHeader + padded(int(le.Uint32(file[20:])))
		default:
			continue
		}
		for code, value := range options(t, file[start:le.Uint32(file[4:])]) {
			if code != optComment {
				continue
			}
			comment, err := parseAnnotation(string(value))
			noError(t, err)
			qps, err := reader.Read(comment)
			noError(t, err)
			byBlock[kind] = append(byBlock[kind], qps...)
			if comment.Kind == kindCounts {
				omitted, _ = strconv.Atoi(comment.Value("qps_omitted")) // absent for 0
			}
		}
	}
	return byBlock, omitted
}

func wantQPs(t *testing.T, where string, got, want []packet.QP) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %d QPs, want %d:\n%+v\n%+v", where, len(got), len(want), got[:min(len(got), 3)], want[:min(len(want), 3)])
	}
}

func TestQPsComeBack(t *testing.T) {
	h := twoPorts()
	h.QPs = append(connectedQPs(10, 10_000),
		packet.QP{Device: "rxe0", Port: 2, LQPN: 1, Owner: packet.Owner{Command: "ib_core", Kernel: true}},
		packet.QP{Device: "rxe0", LQPN: 2, Owner: packet.Owner{PID: 7, Command: "a\" lqpn=9\n\x1b\xff"}})
	later, last := connectedQPs(20_000, 10_000), connectedQPs(10, 2)
	last[1].PortGIDs = portGIDs[:1]

	w, path := create(t, Pcapng, h)
	frames := numbered(4, 60)
	w.WriteFrames(frames[:1])
	w.AddQPs(later)
	w.WriteFrames(frames[1:])
	w.AddQPs(last)
	noError(t, w.Close(time.Now(), nil))

	file := contents(t, path)
	got, omitted := recordedQPs(t, file)
	wantQPs(t, "header", got[blockInterface], h.QPs)
	wantQPs(t, "frames", got[blockPacket], later)
	wantQPs(t, "statistics", got[blockStatistics], last)
	if n := bytes.Count(file, []byte("gid=fe80::1")); n != 2 || omitted != 0 {
		t.Errorf("the GIDs stand %d times, want once and once more for their change; %d omitted", n, omitted)
	}
	if got := testenv.Tshark(t, "-r", path, "-Y", `frame.comment contains "lqpn=29999 "`, "-T", "fields", "-e", "frame.number"); got != "2\n" {
		t.Errorf("tshark finds the last new QP on frames %q, want 2", got)
	}
	if out := run(t, "capinfos", "-c", "-M", path); !strings.HasSuffix(out, " 4\n") {
		t.Errorf("capinfos: %s", out)
	}
	run(t, "tcpdump", "-n", "-r", path)
}

func TestChurnOnASilentPortIsBounded(t *testing.T) {
	w, path := create(t, Pcapng, twoPorts())
	const extra = 5000
	all := connectedQPs(2, maxWaitingQPs+extra)
	w.AddQPs(all)
	noError(t, w.Close(time.Now(), nil))
	got, omitted := recordedQPs(t, contents(t, path))
	if omitted < extra || omitted > maxWaitingQPs/8 {
		t.Fatalf("%d omitted, of %d too many", omitted, extra)
	}
	wantQPs(t, "statistics", got[blockStatistics], all[omitted:])
}

func TestALargeTableNeedsNoFrameToCarryIt(t *testing.T) {
	h := twoPorts()
	h.QPs = connectedQPs(2, 100_000)
	w, path := create(t, Pcapng, h)
	noError(t, w.Close(time.Now(), []Counts{{Matched: 3, Missed: packet.Exactly(0)}, {Missed: packet.Exactly(0)}}))
	r, err := Open([]string{path})
	noError(t, err)
	if _, err := r.Next(); !errors.Is(err, io.EOF) || r.Info().Dropped != packet.Exactly(3) || len(r.Info().Warnings) > 0 {
		t.Errorf("%v, with the loss %v and the warnings %q", err, r.Info().Dropped, r.Info().Warnings)
	}
	wantQPs(t, "listed", r.Info().QPs, h.QPs)
	wantQPs(t, "trailing", r.Info().Trailing.QPs, h.QPs)
	run(t, "tcpdump", "-n", "-r", path)
	run(t, "capinfos", "-c", path)
}

func TestAWaitingQPGivesWayOnlyToItself(t *testing.T) {
	connected := connectedQPs(2, 1)[0]
	fresh, reused := connected, connected
	fresh.State, fresh.RQPN, fresh.Peer = "INIT", 0, netip.AddrPort{}
	reused.PID++
	w, path := create(t, Pcapng, twoPorts())
	w.AddQPs([]packet.QP{fresh, connected, reused})
	noError(t, w.Close(time.Now(), nil))
	got, _ := recordedQPs(t, contents(t, path))
	wantQPs(t, "statistics", got[blockStatistics], []packet.QP{connected, reused})
}

func TestAnOversizeTableSpillsOntoFrames(t *testing.T) {
	h := twoPorts()
	h.QPs = connectedQPs(2, 8000)
	for i := range h.QPs {
		qp, long := &h.QPs[i], strings.Repeat("\x01", maxName)
		qp.Type, qp.State, qp.Command, qp.Job.Launcher = long, long, long, long
	}
	w, path := create(t, Pcapng, h)
	w.WriteFrames(numbered(1, 60))
	noError(t, w.Close(time.Now(), nil))
	got, _ := recordedQPs(t, contents(t, path))
	if len(got[blockPacket]) == 0 {
		t.Error("nothing spilled")
	}
	wantQPs(t, "header and frame", append(got[blockInterface], got[blockPacket]...), h.QPs)
}

func TestQPReaderRefusesDamageAndSkipsNewKeys(t *testing.T) {
	for text, valid := range map[string]bool{
		"qps rocecap=1 device=a port=1 colour=red lqpn=1 colour=blue": true,
		"qps rocecap=1 device=a lqpn=1":                               false,
		"qps rocecap=1 device=a port=1 lqpn=x":                        false,
		"qps rocecap=1 device=a port=1 lqpn=1 peer=192.0.2.1":         false,
		"port rocecap=1 device=a port=1 gid=x":                        false,
	} {
		comment, err := parseAnnotation(text)
		noError(t, err)
		if _, err := new(qpReader).Read(comment); (err == nil) != valid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestTheJournalsFieldsSurviveAFile(t *testing.T) {
	at := time.Unix(1_700_000_000, 123456789).UTC()
	want := connectedQPs(2, 300)
	for i := range want {
		q := &want[i]
		q.GID, q.PeerGID, q.DEVX, q.Created, q.Destroyed = portGIDs[1], portGIDs[0], true, at, at.Add(time.Hour)
		q.SQPSN, q.RQPSN, q.Cgroup = packet.SetTo[uint32](0), packet.SetTo[uint32](1<<24-1), strings.Repeat("\x01", i)
		q.Path = packet.Path{MTU: 4096, Timeout: packet.SetTo[uint8](20), RNRRetries: packet.SetTo[uint8](0), TrafficClass: packet.SetTo[uint8](255)}
		for range 1 + i%16 {
			q.States = append(q.States, packet.StateChange{State: "ERR", Time: at, Cause: []string{"", packet.CauseInvalidRequest}[i%2]})
		}
	}
	queue := newQPQueue()
	queue.add(want)
	written := queue.drain(nil)
	var got []packet.QP
	var reader qpReader
	for _, value := range options(t, written) {
		comment, err := parseAnnotation(string(value))
		noError(t, err)
		qps, err := reader.Read(comment)
		noError(t, err)
		got = append(got, qps...)
	}
	if !reflect.DeepEqual(got, want) || int64(len(written)) > QPBytes(want) {
		t.Errorf("%d of %d QPs came back, in %d bytes where %d were foreseen: %+v", len(got), len(want), len(written), QPBytes(want), got[:1])
	}
}
