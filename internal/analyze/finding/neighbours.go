package finding

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/roce"
)

const (
	// maxCalls bounds the routes with unanswered flows, and maxMarks the different marks of one route or of all that work.
	maxCalls, maxMarks = 1 << 17, 16
	// maxCorruptCM bounds the corrupt CM messages that are remembered.
	maxCorruptCM = 1 << 14
	// longestWait is more than anybody sets as the time between retries.
	longestWait = 40 * time.Second
	// mostRetries is the highest retry count.
	mostRetries = 7
	// fullMember is the bit of a P_Key that lets a port talk to limited members of the partition.
	fullMember = 0x8000
)

// traffic is what a capture's other flows say about any one failure. Past its bounds, a cause stays open.
type traffic struct {
	// calls has the flows of each route that nothing ever answered.
	calls map[flow.Route][]call
	// working are the marks of the flows that were answered.
	working []marks
	// peerMTUs has, for each flow that was refused, the size at which the other end cuts messages.
	peerMTUs map[flow.Key]int
	// corruptCM are the frames of the CM messages with a bad ICRC, in order.
	corruptCM []uint64
	// mirrored is set if both directions of a connection came in, so that coming in does not mean arriving.
	mirrored bool
	// rewritten is set if frames with a bad ICRC were accepted.
	rewritten bool
	holes     bool
}

// call is the unanswered flows of a route that have the same marks.
type call struct {
	marks
	from, to time.Time
	// qpn is the one that they go to, which is 1 for CM messages, or 0 if they are several.
	qpn uint32
}

func (t *traffic) note(o *conn.Observation) {
	switch f := o.Flow; o.Event {
	case conn.CorruptCM:
		if len(t.corruptCM) < maxCorruptCM {
			t.corruptCM = append(t.corruptCM, o.Frame.Frame)
		}
	case conn.HandshakeEnded:
		if h := o.Handshake; h.Result == flow.TimedOut && h.By == 0 && !h.Delayed {
			t.addCall(h.Route, call{marksOf(h.Headers), wallTime(f, h.Attempts[0].First.Time), wallTime(f, h.Attempts[0].Last.Time), 1})
		}
	case conn.EpisodeEnded:
		if (o.Outcome == flow.Unanswered || o.Outcome == flow.Open || o.Outcome == flow.Abandoned) && !f.Heard() && f.Started() && f.Paired() == flow.Unpaired {
			t.addCall(f.Key().Route, call{marksOf(f.Headers(false)), wallTime(f, f.First().Time), wallTime(f, f.Last().Time), f.Key().QPN})
		}
	case conn.FlowClosed:
		t.noteClosed(f, o.Counts)
	default:
	}
}

func (t *traffic) noteClosed(f conn.Flow, counts *conn.Direction) {
	t.holes = t.holes || f.Reliable() && f.Missing() > 0
	peer, paired := f.Peer()
	if paired && peer.Refused() && peer.MTU() != 0 && len(t.peerMTUs) < maxCalls {
		if t.peerMTUs == nil {
			t.peerMTUs = map[flow.Key]int{}
		}
		t.peerMTUs[f.Key()] = peer.MTU()
	}
	if !f.Advanced() {
		return
	}
	if m := marksOf(f.Headers(false)); !slices.Contains(t.working, m) && len(t.working) < maxMarks {
		t.working = append(t.working, m)
	}
	t.mirrored = t.mirrored || paired && f.Inbound() && peer.Inbound()
	t.rewritten = t.rewritten || counts.BadICRC == counts.Frames && counts.Frames > 1
}

func (t *traffic) addCall(route flow.Route, c call) {
	calls := t.calls[route]
	switch i := slices.IndexFunc(calls, func(old call) bool { return old.marks == c.marks && (old.qpn == 1) == (c.qpn == 1) }); {
	case i >= 0:
		if old := &calls[i]; c.from.Before(old.from) {
			old.from = c.from
		}
		if calls[i].to = moment.Later(calls[i].to, c.to); calls[i].qpn != c.qpn {
			calls[i].qpn = 0
		}
	case t.calls == nil:
		t.calls = map[flow.Route][]call{route: {c}}
	case len(calls) < maxMarks && len(t.calls) < maxCalls:
		t.calls[route] = append(calls, c)
	}
}

func (t *traffic) corruptAmong(frames []uint64) (n uint64) {
	for _, frame := range frames {
		if _, found := slices.BinarySearch(t.corruptCM, frame); found {
			n++
		}
	}
	return n
}

// theirMarks returns what the receiver sends: on this connection, or else on those that try in vain to reach the sender meanwhile.
// A connection that works is somebody else's, and says nothing of this one's settings.
func (w *weighing) theirMarks() (theirs []marks) {
	x := w.failure
	for _, view := range w.views() {
		if view.back != nil {
			return []marks{*view.back}
		}
	}
	var own *uint32
	if q := w.ends[0]; q.QP != nil {
		own = &q.LQPN
	}
	for _, seen := range w.witnesses {
		for _, c := range seen.traffic.calls[w.Key().Reverse()] {
			meanwhile := !w.timed(seen) || c.from.Sub(w.clockOf(seen, x.lastTry)) < longestWait && w.clockOf(seen, x.silent).Sub(c.to) < longestWait
			if meanwhile && (c.qpn == 1) == (x.shape == unconnected) && (c.qpn <= 1 || own == nil || c.qpn == *own) {
				theirs = append(theirs, c.marks)
			}
		}
	}
	return theirs
}

// compareMarks finds a mismatch if nothing that the receiver sends agrees with the requests.
func (w *weighing) compareMarks(cause Cause, agree func(x, y marks) bool) (explanation, standing) {
	x, theirs := w.failure, w.theirMarks()
	switch {
	case x.worked:
		return nil, ruledOut
	case len(theirs) == 0 || w.doubt.reason != noDoubt:
		return nil, unless(x.cm || w.reached())
	case slices.ContainsFunc(theirs, func(m marks) bool { return agree(x.marks, m) }):
		return nil, ruledOut
	default:
		return wrongMarks{cause, x.marks, theirs[0]}, open
	}
}

func sameVersion(x, y marks) bool { return x.version == y.version }

// samePartition is InfiniBand's rule: two limited members cannot talk to each other.
func samePartition(x, y marks) bool {
	return (x.pkey^y.pkey)&^fullMember == 0 && (x.pkey|y.pkey)&fullMember != 0
}

func (w *weighing) version() (explanation, standing) {
	if w.onInfiniBand() {
		return nil, impossible
	}
	return w.compareMarks(RoCEVersion, sameVersion)
}

func (w *weighing) partition() (explanation, standing) {
	why, left := w.compareMarks(PKey, samePartition)
	// Ethernet has no subnet manager, and its ports have only the default key.
	if why == nil && !w.onInfiniBand() && w.failure.pkey == defaultPKey {
		return nil, ruledOut
	}
	return why, left
}

const defaultPKey = 0xffff

// wrongMarks explains a failure by what the two ends put in their headers.
type wrongMarks struct {
	field        Cause
	ours, theirs marks
}

func (m wrongMarks) cause() Cause { return m.field }

func (m wrongMarks) explain(f *Finding) (why, evidence, advice string) {
	if m.field == RoCEVersion {
		return "the two ends use different RoCE versions", fmt.Sprintf("%s sends %s and %s sends %s", f.Src, m.ours.version, f.Dst, m.theirs.version),
			"Choose a GID index of the same RoCE version at both ends, which is v2 unless the network needs v1: rocecap devices lists them."
	}
	why, evidence = "the two ends are in different partitions", fmt.Sprintf("%s sends P_Key %#04x and %s sends %#04x", f.Src, m.ours.pkey, f.Dst, m.theirs.pkey)
	advice = "Choose the pkey_index at each end that selects the same P_Key"
	if m.ours.pkey == m.theirs.pkey {
		why, advice = "both ends are limited members of their partition", "Make one end a full member, whose P_Key has the bit 0x8000"
	}
	if m.ours.version == roce.IB {
		advice += ", and see the subnet manager's partitions"
	}
	return why, evidence, advice + "."
}

// deadPath explains a failure by neighbours that work.
type deadPath struct {
	bypassed, waits uint64
	// udpPort is the source port of the direction that fails, or 0.
	udpPort uint16
}

func (w *weighing) onePath() (explanation, standing) {
	x := w.failure
	if x.overtaken && !x.answersLost || x.arrives && !x.answersLost || w.BothEnds.Shows == NothingLost || x.answered && x.outbound {
		return nil, ruledOut
	}
	p := deadPath{udpPort: x.udpPorts[0]}
	if x.answersLost {
		p.udpPort = 0
	}
	for _, view := range w.views() {
		if p.bypassed = max(p.bypassed, view.bypassed); x.answersLost {
			p.udpPort = cmp.Or(p.udpPort, view.udpPorts[1])
		}
	}
	// When a whole route dies, the frames in flight still pass in the first wait. And a few losses in a row can be chance.
	waits, least := max(x.unanswered, 2)-1, uint64(2)
	switch {
	case x.shape == timedOut || waits > mostRetries: // The short waits of adaptive retransmission are seldom bypassed.
		least = 4
	case waits > 4:
		least = 3
	}
	// Neighbours with other marks may work for that very reason.
	alike := w.reached() || x.cm || slices.Contains(x.seenBy.traffic.working, x.marks)
	if p.bypassed < least || !alike || w.Kind == MTU || w.doubt.reason != noDoubt {
		return nil, open
	}
	// Neighbours that fail a moment later share the fault.
	if !x.seenBy.worksAfter(w.Key().Route, x.silent.Add(x.lastTry.Sub(x.silent)/4)) {
		return nil, open
	}
	p.waits = max(waits, p.bypassed)
	return p, open
}

func (deadPath) cause() Cause { return OnePath }

func (p deadPath) explain(f *Finding) (why, evidence, advice string) {
	x := f.failure
	from, to := f.Src, f.Dst
	if x.answersLost {
		from, to = to, from
	}
	evidence = fmt.Sprintf("other QPs between these hosts got frames as large through in %d of the %d waits between its tries", p.bypassed, p.waits)
	path := fmt.Sprintf("the path of UDP source port %d", p.udpPort)
	advice = fmt.Sprintf("Trace UDP source port %d from %s to %s through the switches' ECMP and LAG members, or connect again to get another path", p.udpPort, from, to)
	switch {
	case f.onInfiniBand():
		path, advice = "its path", fmt.Sprintf("Compare its service level and path bits with the others', and trace the path from %s to %s with ibtracert", from, to)
	case p.udpPort == 0:
		path, advice = "its path", fmt.Sprintf("Compare its VLAN, priority and flow label with the others', and check the LAG members between %s and %s", from, to)
	}
	if x.answersLost || f.BothEnds.Shows == RequestLost || x.shape == timedOut || x.receiverListed {
		return "other connections work, and this one fails on " + path, evidence, advice + "."
	}
	return "other connections work, and this one fails through " + path + " or its QP at the peer", evidence,
		advice + fmt.Sprintf(". If the path is sound, see that QP's state with rocecap qps at %s.", f.Dst)
}
