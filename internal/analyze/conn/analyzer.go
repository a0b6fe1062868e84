package conn

import (
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/offheap"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// MaxListed is how many connections a Result lists, beside the busy ones and those that findings name.
const MaxListed = 20000

// FileLimits follow a million connections, with room to spare for flows that are not yet paired.
var FileLimits = flow.Limits{Flows: 1 << 21, Troubled: 1 << 17, Timed: 1 << 14, Handshakes: 1 << 14}

// Options adjusts an Analyzer.
type Options struct {
	Limits flow.Limits
	// Info describes the interfaces. It may be nil.
	Info *capfile.Info
	// Observe may be nil.
	Observe  func(*Observation)
	Decoders []Decoder
}

// Analyzer takes the frames of one capture, in order.
type Analyzer struct {
	Options
	tracker *flow.Tracker
	result  Result
	// closed is told of each connection before it goes.
	closed func(*flow.Flow, flow.Closure)

	// memory holds counts, which is indexed by flow.ID as the maps are.
	memory  []byte
	counts  []counts
	wide    map[flow.ID]*wideCounts
	missing map[flow.ID]uint64
	senders map[flow.ID]*sender
	managed map[flow.ID]*Management
	headers headerTable

	series     []*series
	freeSeries []uint16
	spare      allowances
	unnoted    Notes
	// congested is set once any flow has had a mark or a notification.
	congested bool

	qps    qp.Table
	ports  ports
	peers  peers
	routes routes
	losses CaptureLoss
	cut    cutAnswers
	// stalled are the ends of the connection that is being closed, if they have stalled.
	stalled [2]flow.ID
	// closing has their counts.
	closing     [2]Direction
	observation Observation

	// captured is when the current frame really passed, which for context is before its place in the file.
	captured int64
	// file is that of the frame before, and between has the long silences from one file to the next.
	file    int
	between spanList

	earliest, latest, previous int64
	throughput                 bins
	ackLatency, readLatency    flow.Histogram
	latencies                  LatencyPlot
}

// New returns an Analyzer, which must be finished or released.
func New(options Options) (*Analyzer, error) {
	timed := options.Limits.Timed
	a := &Analyzer{Options: options, result: Result{Connections: []*Connection{}},
		wide: map[flow.ID]*wideCounts{}, missing: map[flow.ID]uint64{}, senders: map[flow.ID]*sender{}, managed: map[flow.ID]*Management{},
		headers: headerTable{all: []flow.Headers{{}}, indexes: map[flow.Headers]uint16{}},
		series:  []*series{nil}, spare: allowances{2 * timed, timed / 4, timed / 4, timed / 64, timed / 32},
		cut: cutAnswers{byRoute: map[flow.Route]flow.Moment{}}, earliest: math.MaxInt64, latest: math.MinInt64}
	a.closed = a.list
	var err error
	if a.memory, err = offheap.Reserve((options.Limits.Flows + 1) * int(unsafe.Sizeof(counts{}))); err != nil {
		return nil, fmt.Errorf("cannot reserve memory to count connections: %w", err)
	}
	a.counts = offheap.As[counts](a.memory)
	if a.tracker, err = flow.NewTracker(options.Limits, a.hooks()); err != nil {
		offheap.Release(a.memory)
		return nil, err
	}
	return a, nil
}

// Release frees the Analyzer's memory.
func (a *Analyzer) Release() {
	if a.memory != nil {
		a.tracker.Release()
		offheap.Release(a.memory)
		a.memory, a.counts = nil, nil
	}
}

// Loss returns what the capture has admitted to losing so far.
func (a *Analyzer) Loss() *CaptureLoss { return &a.losses }

// Cuts returns what it has cut too short so far.
func (a *Analyzer) Cuts() Cuts { return a.result.Cuts }

// WallTime returns the time of a recent Moment on the capture's own clock.
func (a *Analyzer) WallTime(at int64) int64 { return a.tracker.WallTime(at) }

// Add takes the next frame. p is nil if it is not RoCE.
func (a *Analyzer) Add(r *capfile.Record, p *roce.Packet) {
	a.result.Frames++
	if r.Repeat {
		if p != nil {
			a.result.countFrame(p)
			a.result.Copies++
		}
		return
	}
	if r.Dropped != 0 || len(r.Gaps) != 0 {
		a.losses.record(r, a.previous, a.portOf)
		a.tracker.AddGap()
	}
	for i := range r.QPs {
		a.qps.Add(&r.QPs[i], int64(r.Number))
	}
	if r.File != a.file {
		a.nextFile(r)
	}
	if a.previous, a.captured = r.Time, r.ContextTime; !r.Context {
		a.earliest, a.latest, a.captured = min(a.earliest, r.Time), max(a.latest, r.Time), r.Time
	}
	in := r.TrackerInput()
	if p != nil {
		icrc := p.CheckICRC()
		if in.Corrupt = icrc == roce.ICRCBad; !in.Corrupt && icrc != roce.ICRCGood {
			a.result.Unchecked++
		}
	}
	step := a.tracker.Add(in, p)
	if p == nil {
		a.result.Cuts.Undecoded.Add(r)
		a.result.Pauses.add(a.Info, r)
		a.result.Others.Add(r)
		return
	}
	a.result.countFrame(p)
	if step.Copy {
		a.result.Copies++
		return
	}
	a.throughput.add(step.Time, uint64(r.Length), totalBins)
	if step.Flow == nil {
		a.result.Cuts.addManagement(r, p)
		a.noteDisconnect(p)
		if in.Corrupt && p.IsCM() {
			a.observe(Observation{Event: CorruptCM, Frame: &step.Frame, unborn: unborn(flow.RouteOf(p), nil)})
		}
	} else {
		a.count(step, p, r.Length, in.Corrupt, a.portOf(r.Interface))
		a.plot(step, p, r.Length, in.Corrupt)
		a.routes.add(step)
		a.watchPressure(step, p, r)
		a.followPeer(step, p, r.Length)
		if step.Cut {
			a.addCutAnswer(r, flow.RouteOf(p))
		} else if step.Role == flow.Other {
			a.result.countOpaque(&step.Frame)
		}
		if !in.Corrupt {
			a.decode(step, p, r)
		}
	}
}

// nextFile notes a silence between two files. Nothing says that anybody was capturing then.
func (a *Analyzer) nextFile(r *capfile.Record) {
	if a.file = r.File; a.earliest <= a.latest && r.Time-a.latest > int64(time.Second) {
		a.between.add(Span{a.latest, r.Time}, AnyPort)
	}
}

func (a *Analyzer) decode(step *flow.Step, p *roce.Packet, r *capfile.Record) {
	c, from := step.ID, step.Flow.End()
	if from == 1 && len(a.Decoders) != 0 {
		c = a.tracker.ID(a.tracker.Peer(step.Flow))
	}
	for _, d := range a.Decoders {
		d.Frame(c, from, p, r, step)
	}
}

// Finish closes every connection, releases the Analyzer and returns the result.
func (a *Analyzer) Finish(info *capfile.Info) *Result {
	defer a.Release()
	for _, qps := range [][]packet.QP{info.QPs, info.Trailing.QPs} {
		for i := range qps {
			a.qps.Add(&qps[i], int64(a.tracker.Now().Frame)+1)
		}
	}
	a.losses.finish(info, a.latest, a.portOf)
	a.finishPeers(&a.result)
	a.tracker.Finish(info.End)
	for i := range info.LinksDown {
		a.observe(Observation{Event: LinkWentDown, LinkDown: &info.LinksDown[i]})
	}

	a.result.Cuts.Undecoded.Merge(info.Cut)
	r, forgotten := a.result, a.tracker.Forgotten()
	r.List()
	r.Pauses.finish(info)
	r.Sampled = a.tracker.Sampled()
	r.CaptureDropped, r.QPs, r.Counters, r.Jumps = info.Dropped, info.QPs, info.Counters, a.tracker.Jumps()
	r.Forgotten = Forgotten{Connections: forgotten.Active + forgotten.Idle, Retries: forgotten.Troubled,
		Handshakes: forgotten.Handshakes, QPs: a.qps.Forgotten()}
	if a.earliest <= a.latest {
		r.Start, r.End = time.Unix(0, a.earliest).UTC(), time.Unix(0, a.latest).UTC()
		r.Stopped = time.Unix(0, max(a.latest, info.End)).UTC()
	}
	r.Throughput, r.AckLatency, r.ReadLatency = a.throughput.throughput(), a.ackLatency.Latency(), a.readLatency.Latency()
	r.Latencies, r.Gaps = a.latencies, Joined(append(a.losses.placed(), a.between[AnyPort]...), 0)
	r.Timelines, r.LinksDown = info.Timelines, info.LinksDown
	return &r
}
