package conn

import (
	"math"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// What is counted for each flow. The three ECN counts are in the order of their code points.
const (
	nFrames = iota
	nSend
	nWrite
	nRead
	nAtomic
	nOther
	nACKs
	nNAKs
	nRNRs
	nCNPs
	nRetransmissions
	nReordered
	nECT1
	nECT0
	nCE
	nBadICRC
	counters
)

// counts is what is kept beside each flow. It is narrow, so that millions fit, and carries into a wideCounts before it overflows.
type counts struct {
	n              [counters]uint16
	payload, bytes uint32
	// series indexes the plots, and is 0 for a flow without any.
	series uint16
	// severity is the rank of the worst finding about the flow.
	severity uint8
	seenOn   Port
	// headers indexes those of the flow's first frame that was no CNP, or is 0. port is the one that CM connected to.
	headers, port uint16
}

type wideCounts struct {
	n              [counters]uint64
	payload, bytes uint64
	// dscps are the code points beside that of the headers.
	dscps DSCPs
}

func (a *Analyzer) widen(id flow.ID) *wideCounts {
	w := a.wide[id]
	if w == nil {
		w = new(wideCounts)
		a.wide[id] = w
	}
	return w
}

func (w *wideCounts) add(c *counts) {
	for i, n := range c.n {
		w.n[i] += uint64(n)
	}
	w.payload += uint64(c.payload)
	w.bytes += uint64(c.bytes)
}

// operations says what a request's last frame counts as. The others count as nFrames, which stands for nothing.
var operations = func() (table [32]uint8) {
	for op := range roce.Opcode(len(table)) {
		switch op {
		case roce.OpSendFirst, roce.OpSendMiddle, roce.OpWriteFirst, roce.OpWriteMiddle:
		case roce.OpSendLast, roce.OpSendLastImmediate, roce.OpSendOnly, roce.OpSendOnlyImmediate,
			roce.OpSendLastInvalidate, roce.OpSendOnlyInvalidate:
			table[op] = nSend
		case roce.OpWriteLast, roce.OpWriteLastImmediate, roce.OpWriteOnly, roce.OpWriteOnlyImmediate:
			table[op] = nWrite
		case roce.OpReadRequest:
			table[op] = nRead
		case roce.OpCompareSwap, roce.OpFetchAdd, roce.OpAtomicWrite:
			table[op] = nAtomic
		default:
			table[op] = nOther
		}
	}
	return table
}()

func (a *Analyzer) count(s *flow.Step, p *roce.Packet, length uint32, corrupt bool, on Port) {
	c := &a.counts[s.ID]
	if c.n[nFrames] == 0 {
		c.seenOn = on
	} else if c.seenOn != on {
		c.seenOn = AnyPort
	}
	if c.n[nFrames] == math.MaxUint16 || uint64(max(c.bytes, c.payload))+uint64(max(length, s.Size)) > math.MaxUint32 {
		a.widen(s.ID).add(c)
		c.n, c.payload, c.bytes = [counters]uint16{}, 0, 0
	}
	c.n[nFrames]++
	c.bytes += length
	if corrupt {
		c.n[nBadICRC]++
	}
	if s.Role == flow.CNP {
		c.n[nCNPs]++
		return
	}
	if c.headers == 0 {
		c.headers = a.headers.index(flow.HeadersOf(p))
	}
	if a.headers.all[c.headers].TrafficClass>>2 != p.DSCP() {
		a.widen(s.ID).dscps |= 1 << p.DSCP()
	}
	if ecn := p.TrafficClass & 3; ecn != 0 {
		c.n[nECT1+ecn-1]++
	}
	if s.Fresh {
		c.payload += s.Size
	}
	switch {
	case s.Role == flow.Request || s.Role == flow.Datagram:
		if n := operations[s.Opcode.Operation()]; s.Fresh && n != nFrames {
			c.n[n]++
		}
		if s.Reordered < 0 || s.Reordered > 1 || s.Retransmitted < 0 {
			a.recount(s.ID, nReordered, int64(s.Reordered))
			a.recount(s.ID, nRetransmissions, int64(s.Retransmitted))
		} else {
			c.n[nReordered] += uint16(s.Reordered)
			c.n[nRetransmissions] += uint16(s.Retransmitted)
		}
	case s.Role != flow.Answer || s.IsReadResponse():
	case s.Syndrome.IsRNR():
		c.n[nRNRs]++
	case s.Syndrome.IsNAK():
		c.n[nNAKs]++
	default:
		c.n[nACKs]++
	}
}

// recount corrects a count by any amount.
func (a *Analyzer) recount(id flow.ID, counter int, by int64) { a.widen(id).n[counter] += uint64(by) }

// direction returns a flow's counts.
func (a *Analyzer) direction(id flow.ID) Direction {
	var w wideCounts
	if wide := a.wide[id]; wide != nil {
		w = *wide
	}
	c, n := &a.counts[id], &w.n
	if w.add(c); c.headers != 0 {
		w.dscps |= 1 << (a.headers.all[c.headers].TrafficClass >> 2)
	}
	return Direction{Frames: n[nFrames], Bytes: w.payload, WireBytes: w.bytes, DSCP: w.dscps, Lane: a.headers.all[c.headers].Lane,
		Operations:      Operations{n[nSend], n[nWrite], n[nRead], n[nAtomic], n[nOther]},
		Retransmissions: n[nRetransmissions], Reordered: n[nReordered],
		ACKs: n[nACKs], NAKs: n[nNAKs], RNRs: n[nRNRs], CNPs: n[nCNPs], BadICRC: n[nBadICRC],
		ECN: ECN{NotECT: n[nFrames] - n[nCNPs] - n[nECT0] - n[nECT1] - n[nCE], ECT0: n[nECT0], ECT1: n[nECT1], CE: n[nCE]}}
}

// headerTable holds each set of headers once, from index 1.
type headerTable struct {
	all     []flow.Headers
	indexes map[flow.Headers]uint16
}

// index leaves room for every traffic class without the other fields, which serve only to try the capture's filter.
func (t *headerTable) index(h flow.Headers) uint16 {
	if len(t.all) > math.MaxUint16-1024 && t.indexes[h] == 0 {
		h = flow.Headers{TrafficClass: h.TrafficClass, Version: h.Version}
	}
	if t.indexes[h] == 0 {
		t.indexes[h], t.all = uint16(len(t.all)), append(t.all, h)
	}
	return t.indexes[h]
}
