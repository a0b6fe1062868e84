package flow

// tablePartner returns the unpaired flow that the QP table gives as the other direction of f.
func (t *Tracker) tablePartner(f *Flow) *Flow {
	if t.hooks.PeerQPN == nil || f.source != 0 {
		return nil
	}
	qpn, ok := t.hooks.PeerQPN(f)
	if !ok {
		return nil
	}
	if other := t.Find(Key{Route: t.table.route(f.route).Reverse(), QPN: qpn}); other != nil && other != f && other.paired == Unpaired {
		return other
	}
	return nil
}

// softRoCEPort returns the UDP source port that Soft-RoCE gives a QP.
func softRoCEPort(qpn uint32) uint16 { return 0xc000 | uint16(qpn*0x61c88647>>18) }

// portsProve reports whether the UDP source ports of two flows are those that Linux derives from their QPNs.
func portsProve(x, y *Flow) bool {
	if x.port == softRoCEPort(y.qpn) && y.port == softRoCEPort(x.qpn) {
		return true
	}
	label := uint64(x.qpn) * uint64(y.qpn)
	label ^= label >> 20
	label ^= label >> 40
	port := 0xc000 | uint16(label&0x3fff^label&0xfc000>>14)
	return x.port == port && y.port == port
}

// guessed reports whether a flow was paired by PSNs that other flows use too, and so may be paired wrongly.
func (t *Tracker) guessed(f *Flow) bool {
	return f.paired == ByPSN && t.table.pairs[f.route>>1].samePSNs && !portsProve(f, t.Peer(f))
}

// portPartner returns the other direction of a UC flow, which has no answers to be known by.
func (t *Tracker) portPartner(f *Flow) *Flow {
	if f.is(reliable) || f.source != 0 {
		return nil
	}
	route := t.table.back(f.route)
	for _, port := range []uint16{f.port, softRoCEPort(f.qpn)} {
		id := *t.head(route, queueName(portLevel, uint32(port)))
		for n := 0; id != 0 && n < 2*queueEnds; n, id = n+1, t.table.flows[id].after {
			if other := &t.table.flows[id]; other != f && other.route == route && !other.is(reliable) && portsProve(f, other) {
				return other
			}
		}
	}
	return nil
}

// Settle pairs a flow whose other direction more frames would not change. idle tells whether a flow has gone quiet.
func (t *Tracker) Settle(f *Flow, idle func(*Flow) bool) {
	if f.paired != Unpaired {
		return
	}
	// A QP table may have moved on since an idle flow's frames.
	if other := t.tablePartner(f); other != nil && !idle(f) && !idle(other) {
		t.pair(f, other, ByQPTable)
	} else if other := t.portPartner(f); other != nil {
		t.pair(f, other, ByUDPPort)
	} else if other := t.candidate(f); other != nil && f.is(hasTop) && idle(f) && (!f.is(contested) || idle(other) && !other.Outstanding()) {
		t.pair(other, f, ByPSN)
	}
}

// PairTheRest pairs the flows that are still unpaired on the best evidence that there is, surest first.
func (t *Tracker) PairTheRest() {
	for f := range t.All() {
		t.Settle(f, func(*Flow) bool { return false })
	}
	t.pairAnswerers(func(f *Flow, last *Frame) *Flow {
		if other := t.candidate(f); other != nil && !f.is(contested) && !other.is(contested) {
			if _, fits := t.fit(other, f, last); fits {
				return other
			}
		}
		return nil
	})
	t.pairAnswerers(func(f *Flow, last *Frame) *Flow {
		if other := t.candidate(f); other != nil && t.endsWith(other, last) {
			return other
		}
		return nil
	})
	t.requeue(func(f *Flow) int32 { return f.next - 1 })
	t.pairAnswerers(func(f *Flow, last *Frame) *Flow {
		return t.firstFit(f, last, func(other *Flow) bool { return t.endsWith(other, last) })
	})
	t.pairAnswerers(func(f *Flow, _ *Frame) *Flow { return t.candidate(f) })
	t.requeue(func(f *Flow) int32 { return f.floor })
	t.pairAnswerers(func(f *Flow, last *Frame) *Flow {
		// Only an answer that once found a request can have lost it to another flow.
		return t.firstFit(f, last, func(*Flow) bool { return f.peer != 0 || f.misses == 1 })
	})
	t.pairLateAnswers()
	t.pairMisfits()
}

// pairAnswerers pairs each unpaired flow that has sent answers with the flow that choose returns for it, if any.
func (t *Tracker) pairAnswerers(choose func(f *Flow, last *Frame) *Flow) {
	var last Frame
	for f := range t.All() {
		ok := f.paired == Unpaired
		if ok {
			last, ok = t.lastAnswer(f)
		}
		if !ok {
			continue
		}
		if other := choose(f, &last); other != nil {
			t.pair(other, f, ByPSN)
		}
	}
}

// requeue takes every unpaired flow to be unanswered from the PSN that from gives.
func (t *Tracker) requeue(from func(*Flow) int32) {
	for f := range t.All() {
		if f.paired == Unpaired && f.is(started) && f.is(reliable) {
			f.acked = from(f)
			t.enqueue(f, true)
		}
	}
}

func (t *Tracker) firstFit(f *Flow, last *Frame, suits func(*Flow) bool) *Flow {
	var first *fit
	fits := t.fits(f, last)
	for i := range fits {
		if c := &fits[i]; suits(c.flow) && (first == nil || c.time < first.time) {
			first = c
		}
	}
	if first == nil {
		return nil
	}
	return first.flow
}

// endsWith reports whether the answer would leave the flow untroubled, with nothing outstanding.
func (t *Tracker) endsWith(f *Flow, ans *Frame) bool {
	e := t.Episode(f)
	return f.is(started) && Wire(f.next-1) == ans.PSN && (e == nil || e.LastTry.Frame < ans.Frame)
}
