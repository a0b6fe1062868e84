package explain

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// monday is when the tests' week begins.
var monday = time.Date(2025, time.March, 3, 12, 0, 0, 0, time.UTC)

// outage is a simulated run as side A's daemon saw it, moved to a time of the test's choice.
type outage struct {
	rcsim.View
	// failed are the QPs that went out of service, and at is when the first did.
	failed []packet.QP
	at     time.Time
}

func simulate(at time.Time, c rcsim.Config) *outage {
	c.Daemon, c.Messages, c.Headers, c.Linger = [2]bool{true, false}, cmp.Or(c.Messages, 20), true, time.Second
	o := &outage{View: rcsim.Run(c).Views[rcsim.A], at: at}
	by := at.Sub(o.Incident.Triggers[0].Time)
	for i := range o.Frames {
		o.Frames[i].Time, o.Frames[i].Filters = o.Frames[i].Time+int64(by), 1
	}
	o.End = o.End.Add(by)
	o.Timelines[0].Start = o.Timelines[0].Start.Add(by)
	for i := range o.LinksDown {
		o.LinksDown[i].From = o.LinksDown[i].From.Add(by)
	}
	for i := range o.QPs {
		q := &o.QPs[i]
		q.Device, q.Created = "mlx5_0", q.Created.Add(by)
		for j := range q.States {
			q.States[j].Time = q.States[j].Time.Add(by)
		}
		if _, failed := q.Failure(); failed {
			o.failed = append(o.failed, *q)
		}
	}
	o.Timelines[0].Port = "mlx5_0:1"
	return o
}

// renumbered adds to every QPN of an outage on IPv4. Its frames are cut to their headers, so no checksum covers that.
func (o *outage) renumbered(by uint32) *outage {
	const qpnAt = 14 + 20 + 8 + 4
	for _, f := range o.Frames {
		binary.BigEndian.PutUint32(f.Data[qpnAt:], binary.BigEndian.Uint32(f.Data[qpnAt:])+by)
	}
	for _, qps := range [][]packet.QP{o.QPs, o.failed} {
		for i := range qps {
			qps[i].LQPN, qps[i].RQPN = qps[i].LQPN+by, qps[i].RQPN+by
		}
	}
	return o
}

// blackHole has so many connections, each from an address of its own, run out of retries. One more stays healthy.
func blackHole(seed uint64, connections int) rcsim.Config {
	return rcsim.Config{Seed: seed, Connections: connections + 1, Hosts: connections + 1, BlackHole: rcsim.BlackHole{Connections: connections, After: 10}}
}

// host is a daemon's directory, which is written by the daemon's own code.
type host struct {
	t         *testing.T
	directory string
	store     *store.Store
}

func newHost(t *testing.T) *host {
	t.Helper()
	h := &host{t: t, directory: t.TempDir()}
	var err error
	h.store, err = store.Open(store.Options{Directory: h.directory})
	must(t, err)
	t.Cleanup(h.store.Close)
	return h
}

func header(o *outage, filter string) capfile.Header {
	return capfile.Header{Interfaces: []packet.Interface{{Name: "mlx5_0:1", Source: "verbs", Link: o.Link}}, Snap: o.Snap, Filter: filter, Application: "rocecap"}
}

func (h *host) incident(o *outage) *incident.Incident { return h.triggered(o, "req_cqe_error_other") }

func (h *host) triggered(o *outage, counter string) *incident.Incident {
	h.t.Helper()
	r, err := recorder.New(4<<20, 1)
	must(h.t, err)
	defer r.Close()
	var p roce.Packet
	for i := range o.Frames {
		p.ParseWrapped(o.Link, o.Frames[i].Data)
		r.Add(&o.Frames[i], o.Link, &p)
	}
	r.EndBatch()
	snapshot := r.Snapshot(1)
	snapshot.End()
	capture, err := incident.Write(incident.Job{
		Policy: "main", Store: h.store, Snapshot: snapshot, Log: slog.New(slog.DiscardHandler), Header: header(o, ""),
		First: trigger.Firing{Kind: trigger.KindCounter, Name: counter, Time: o.at, Before: new(uint64(0)), After: new(uint64(1))},
		End: func() incident.Ending {
			return incident.Ending{Port: "mlx5_0:1", QPs: o.QPs, Timeline: o.Timelines[0], LinksDown: o.LinksDown}
		},
	})
	must(h.t, err)
	published, err := incident.Publish([]*incident.Capture{capture}, "", 1)
	must(h.t, err)
	return published[0]
}

// record writes a routine file.
func (h *host) record(o *outage, filter string, gaps ...packet.Gap) {
	h.t.Helper()
	head := header(o, filter)
	head.Start, head.QPs = time.Unix(0, o.Frames[0].Time), o.QPs
	pending, err := h.store.Begin("main", head.Start)
	must(h.t, err)
	w, err := pending.Create(head, 1<<20)
	must(h.t, err)
	for _, gap := range gaps {
		w.AddGap(gap)
	}
	w.WriteFrames(o.Frames)
	must(h.t, w.Close(o.End, []capfile.Counts{{Matched: uint64(len(o.Frames))}}))
	path, err := pending.Publish(false)
	must(h.t, err)
	must(h.t, os.Chtimes(path, o.End, o.End))
}

func (h *host) journal(qps ...packet.QP) {
	h.t.Helper()
	_, err := h.store.Journal().Append(qps)
	must(h.t, err)
}

// answer spells out the fields of explain --json, so that renaming one fails here.
type answer struct {
	Basis, Verdict, Cause, Host string
	Incident                    *string
	Reasons, Notes, Counters    []string
	NotKept                     []string `json:"not_kept"`
	Candidates                  []struct{ Incident, Objection string }
	Ends                        []struct{ Host, Path string }
	Story                       *struct {
		Steps []struct{ Stage, Text string }
	}
	Understood  struct{ Error *struct{ Line int } }
	OtherErrors struct {
		Same                 int `json:"same_incident"`
		Elsewhere            int `json:"other_incidents"`
		Earlier              int `json:"earlier_unmatched"`
		Secondary, Unmatched int
	} `json:"other_errors"`

	t    *testing.T
	json string
}

func command(t *testing.T, stdin string, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Binary(t), append([]string{"explain"}, args...)...)
	if cmd.Env = append(os.Environ(), "TZ=UTC"); stdin != "" {
		cmd.Stdin = strings.NewReader(stdin)
	}
	return cmd
}

func (h *host) run(stdin string, args ...string) *proc.Process {
	h.t.Helper()
	return proc.Run(h.t, proc.Here, command(h.t, stdin, append(args, "--directory", h.directory)...))
}

func (h *host) ask(args ...string) *answer {
	h.t.Helper()
	return answerOf(h.t, h.run("", append(args, "--json")...))
}

// answerOf also checks the exit status.
func answerOf(t *testing.T, p *proc.Process) *answer {
	t.Helper()
	var compact bytes.Buffer
	_ = json.Compact(&compact, []byte(p.Stdout())) // Unmarshal tells of it.
	a := &answer{t: t, json: compact.String()}
	if err := json.Unmarshal([]byte(a.json), a); err != nil {
		t.Fatalf("%v: %s%s", err, a.json, p.Stderr())
	}
	if a.Basis == "nothing" || a.Basis == "ambiguous" {
		p.WantExit(3)
	} else {
		p.WantExit(0)
	}
	return a
}

// is checks the basis, and the incident, which is "" for none.
func (a *answer) is(basis, id string) *answer {
	a.t.Helper()
	if a.Basis != basis || (a.Incident == nil) != (id == "") || id != "" && *a.Incident != id {
		a.t.Fatalf("want %s %s, got %s", basis, id, a.json)
	}
	return a
}

// about checks that the verdict tells of a QP.
func (a *answer) about(q packet.QP) *answer {
	a.t.Helper()
	return a.says([]string{a.Verdict}, fmt.Sprintf("QP %#x ", q.LQPN))
}

func (a *answer) says(sentences []string, parts ...string) *answer {
	a.t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(sentences, "\n"), part) {
			a.t.Errorf("%q lacks %q, in %s", sentences, part, a.json)
		}
	}
	return a
}

func (a *answer) tells(stages ...string) *answer {
	a.t.Helper()
	var got []string
	if a.Story != nil {
		for _, step := range a.Story.Steps {
			got = append(got, step.Stage)
		}
	}
	if got = slices.Compact(got); !slices.Equal(got, stages) {
		a.t.Errorf("the story has %v, want %v, in %s", got, stages, a.json)
	}
	return a
}

// stamp is a time as NCCL and many wrappers print it, without a zone.
func stamp(t time.Time) string { return t.Format("[2006-01-02 15:04:05] ") }

// nccl is the error of a completion, which names no QP.
func nccl(q packet.QP, status int) string {
	mapped := func(a netip.Addr) netip.Addr { return netip.AddrFrom16(a.As16()) }
	return fmt.Sprintf("pod-7:%d:%[1]d [0] transport/net_ib.cc:1698 NCCL WARN NET/IB: Got completion from peer 10.9.0.2<41234> "+
		"with status=%d opcode=0 len=0 vendor err 129 (Send) localGid %s remoteGids%s hca %s\n", q.PID, status, mapped(q.GID), mapped(q.PeerGID), q.Device)
}

// ucx is the error of an RC QP that ran out of retries. A zero time leaves the line without one.
func ucx(at time.Time, q packet.QP, peer string) (lines string) {
	prefix := fmt.Sprintf("[pod-7:%d:0] ib_mlx5_log.c:177  ", q.PID)
	if !at.IsZero() {
		prefix = stamp(at) + prefix
	}
	if peer == "" {
		peer = fmt.Sprintf("dlid=0 sl=0 port=1 src_path_bits=0 dgid=::ffff:%s sgid_index=3 traffic_class=0", q.PeerGID)
	}
	return fmt.Sprintf("%sTransport retry count exceeded on %s:1/RoCE (synd 0x15 vend 0x81 hw_synd 0/0)\n%[1]sRC QP %#[3]x wqe[12]: SEND s-e [inl len 10] [rqpn %#x %s]\n",
		prefix, q.Device, q.LQPN, q.RQPN, peer)
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
