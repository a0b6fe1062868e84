package analyze

import (
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// began is when a stage's failure begins, and gaveUp when its sender is out of retries.
var (
	began  = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	gaveUp = 8 * retryTime
)

const retryTime = 67 * time.Millisecond

// stage is what two hosts record while QP 0x11 of A fails to reach QP 0x12 of B. Its times count from began.
type stage struct {
	a, b host
	// shared makes the files fit to leave their hosts.
	shared bool
}

// host is one end's file.
type host struct {
	address netip.Addr
	// ahead is the error of its clock.
	ahead      time.Duration
	infiniBand bool
	frames     []packet.Frame
	qps        []packet.QP
	links      []capfile.LinkDown
	timelines  []capfile.Timeline
	gaps       []packet.Gap
	incident   *capfile.Incident
}

func newStage() *stage { return &stage{a: host{address: hostA.Addr()}, b: host{address: hostB.Addr()}} }

func (h *host) clock(at time.Duration) time.Time { return began.Add(at + h.ahead) }

// send records a frame at its sender, and unless it is lost at its receiver.
func (s *stage) send(at time.Duration, from *host, b roce.Builder, lost bool) {
	to, lrh := &s.b, roce.LRH{SLID: 5, DLID: 8}
	if from == to {
		to, lrh = &s.a, roce.LRH{SLID: 8, DLID: 5}
	}
	if b.Src, b.Dst = roce.GIDFrom(from.address), roce.GIDFrom(to.address); b.PKey == 0 {
		b.PKey = 0xffff
	}
	data := b.Append(nil)
	if from.infiniBand {
		data = b.AppendInfiniBand(nil, lrh)
	}
	record := func(h *host, at time.Duration, direction packet.Direction) {
		h.frames = append(h.frames, packet.Frame{Data: data, Length: uint32(len(data)), Time: h.clock(at).UnixNano(), Direction: direction})
	}
	if record(from, at, packet.DirectionOut); !lost {
		record(to, at+5*time.Microsecond, packet.DirectionIn)
	}
}

func request(qpn, psn uint32, size int) roce.Builder {
	return roce.Builder{Opcode: roce.OpSendOnly, QPN: qpn, PSN: psn, SourcePort: 50000 + uint16(qpn), Flags: roce.Flags{AckRequest: true}, Payload: make([]byte, size)}
}

// work has a QP of A, whose peer has the next number, send n messages that are answered.
func (s *stage) work(qpn, psn uint32, from, every time.Duration, n uint32, edit func(*roce.Builder)) {
	for i := range n {
		at, frames := from+time.Duration(i)*every, [2]roce.Builder{request(qpn+1, psn+i, 64), {Opcode: roce.OpAck, QPN: qpn, PSN: psn + i, AETH: roce.AETH{Syndrome: roce.SyndromeACK, MSN: i + 1}}}
		for k, sender := range []*host{&s.a, &s.b} {
			if edit != nil {
				edit(&frames[k])
			}
			s.send(at+time.Duration(k)*20*time.Microsecond, sender, frames[k], false)
		}
	}
}

// worked gives the failing connection a past, up to PSN 99.
func (s *stage) worked() { s.work(0x11, 90, -time.Second, time.Millisecond, 10, nil) }

// neighbour keeps another connection between the two hosts working throughout.
func (s *stage) neighbour(edit func(*roce.Builder)) {
	s.work(0x21, 7000, -100*time.Millisecond, 20*time.Millisecond, 150, edit)
}

func (s *stage) retry(from *host, b roce.Builder, tries int, lost bool) {
	for i := range tries {
		s.send(time.Duration(i)*retryTime, from, b, lost)
	}
}

// stall has PSN 100 arrive eight times in vain.
func (s *stage) stall() { s.retry(&s.a, request(0x12, 100, 64), 8, false) }

// qp adds the host's end of the connection, as the journal has it after an orderly set-up.
func (s *stage) qp(h *host, edit func(*packet.QP)) {
	q := packet.QP{Device: "mlx5_0", Port: 1, LQPN: 0x11, RQPN: 0x12, Type: "RC", State: "RTS", PortGIDs: []netip.Addr{h.address},
		GID: h.address, PeerGID: s.b.address, Created: h.clock(-time.Minute), Owner: packet.Owner{PID: 7, Command: "train"},
		Path: packet.Path{MTU: 1024, Timeout: packet.SetTo[uint8](14), Retries: packet.SetTo[uint8](7)}}
	if h == &s.b {
		q.LQPN, q.RQPN, q.PeerGID = 0x12, 0x11, s.a.address
	}
	for _, state := range []string{"INIT", "RTR", "RTS"} {
		q.States = append(q.States, packet.StateChange{State: state, Time: q.Created})
	}
	if edit != nil {
		edit(&q)
	}
	h.qps = append(h.qps, q)
}

func (h *host) destroyed(at time.Duration) func(*packet.QP) {
	return func(q *packet.QP) { q.Destroyed = h.clock(at) }
}

func (h *host) failed(at time.Duration) func(*packet.QP) {
	return func(q *packet.QP) {
		q.State, q.States = "ERR", append(q.States, packet.StateChange{State: "ERR", Time: h.clock(at), Cause: packet.CauseDevice})
	}
}

func leftInInit(q *packet.QP) {
	q.State, q.States, q.RQPN, q.GID, q.PeerGID = "INIT", q.States[:1], 0, netip.Addr{}, netip.Addr{}
}

func (h *host) linkDown(port string, from time.Duration) {
	h.links = append(h.links, capfile.LinkDown{Port: port, From: h.clock(from), InUse: true})
}

// timeline adds 20 seconds, of which the eleventh starts when the failure does.
func (h *host) timeline() *capfile.Timeline {
	h.timelines = append(h.timelines, capfile.Timeline{Port: "mlx5_0:1", Start: h.clock(-10 * time.Second), Seconds: 20})
	return &h.timelines[len(h.timelines)-1]
}

func (h *host) triggered(at time.Duration, asked bool) {
	h.incident = &capfile.Incident{ID: began.Format(capfile.IDTimeLayout) + "-00000000", Triggers: []capfile.Trigger{{Time: h.clock(at), Text: "a counter rose", Asked: asked}}}
}

// write makes a file whose capture ran on for 3 s.
func (h *host) write(t *testing.T) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "host.pcapng")
	header := capfile.Header{Interfaces: []packet.Interface{{Name: "mlx5_0:1", Link: packet.LinkEthernet}}, QPs: h.qps}
	if h.infiniBand {
		header.Interfaces[0].Link = 247 // bare InfiniBand
	}
	if h.incident != nil {
		header.Comments = []string{h.incident.Title()}
	}
	w, err := capfile.Create(path, capfile.Pcapng, header)
	if err != nil {
		t.Fatal(err)
	}
	for _, gap := range h.gaps {
		w.AddGap(gap)
	}
	slices.SortStableFunc(h.frames, func(x, y packet.Frame) int { return int(x.Time - y.Time) })
	if w.WriteFrames(h.frames); h.incident != nil {
		w.AddIncident(h.incident)
	}
	w.AddLinksDown(h.links)
	w.AddTimelines(h.timelines...)
	if err := w.Close(h.clock(3*time.Second), []capfile.Counts{{Missed: packet.Exactly(0)}}); err != nil {
		t.Fatal(err)
	}
	return []string{path}
}

func (s *stage) share(t *testing.T, paths []string) []string {
	t.Helper()
	if !s.shared {
		return paths
	}
	reader, err := capfile.Open(paths)
	if err != nil {
		t.Fatal(err)
	}
	path, selection := paths[0]+".shared", &excerpt.Selection{Filter: new(filter.Filter), HeadersOnly: true}
	create := func(h capfile.Header) (*capfile.Writer, error) { return capfile.Create(path, capfile.Pcapng, h) }
	_, err = selection.Copy(reader, excerpt.Pcapng(selection, reader.Info(), true, create))
	if err := errors.Join(err, reader.Close()); err != nil {
		t.Fatal(err)
	}
	return []string{path}
}

// analyze reads the files that a view names: "a", "b", "ab" or "ba".
func (s *stage) analyze(t *testing.T, view string) *Report {
	t.Helper()
	hosts := map[byte]*host{'a': &s.a, 'b': &s.b}
	options := Options{Paths: s.share(t, hosts[view[0]].write(t))}
	if len(view) > 1 {
		options.Peer = s.share(t, hosts[view[1]].write(t))
	}
	r, err := Run(options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}
