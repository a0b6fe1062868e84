package handshake

import (
	"math"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const qpnBuckets = 1 << 14

// File tracks which of a Memory's handshakes one capture file already has.
type File struct {
	// Concerns picks the lengths from shortest to shortest+span: those of CM
	// messages, or all while a handshake is pending.
	shortest, span uint

	memory *Memory
	// held has, for each handshake, the first step that the file does not have yet.
	held map[*handshake]step
	// pending has the connections whose REQ or REP the file lacks.
	pending map[*handshake]struct{}
	// pendingQPNs counts their flows by the QPN's low bits, which spares most frames a map lookup.
	pendingQPNs [qpnBuckets]uint32
}

// NewFile starts a file that has no handshake yet. Close it when it ends.
func (m *Memory) NewFile() *File {
	file := &File{memory: m, held: map[*handshake]step{}, pending: map[*handshake]struct{}{}}
	file.setLengths()
	for _, h := range m.flows {
		file.addPending(h)
	}
	m.files[file] = struct{}{}
	return file
}

// Close detaches the file from its memory.
func (file *File) Close() { delete(file.memory.files, file) }

// Concerns reports whether Observe and Before need to see the frame. It is one comparison.
func (file *File) Concerns(f *packet.Frame) bool {
	return uint(len(f.Data))-file.shortest <= file.span
}

// Before returns the CM messages to write ahead of f, which the memory has
// observed and which is about to be written. It returns each message once.
// The frames have their true times, and are valid until the next Observe.
func (file *File) Before(f *packet.Frame) []packet.Frame {
	if !file.memory.parse(f) {
		return nil
	}
	return file.BeforeParsed(&file.memory.packet)
}

// BeforeParsed is Before for a caller who has parsed the frame.
func (file *File) BeforeParsed(p *roce.Packet) []packet.Frame {
	if p.IsCM() {
		return file.beforeCM(p)
	}
	if file.pendingQPNs[p.QPN%qpnBuckets] == 0 {
		return nil
	}
	h := file.memory.flows[flow.Key{Route: routeOf(p), QPN: p.QPN}]
	if _, ok := file.pending[h]; !ok {
		return nil
	}
	if h.has(stepReady) {
		return file.advance(h, steps, steps)
	}
	return file.advance(h, stepReady, stepReady)
}

// beforeCM supplies the earlier steps of a handshake that a filter matches in
// part, such as the REQ ahead of a REP: they only decode in order.
func (file *File) beforeCM(p *roce.Packet) []packet.Frame {
	cm, ok := p.CM()
	if !ok {
		return nil
	}
	h, s := file.memory.find(routeOf(p), &cm)
	if h == nil || file.held[h] > s {
		return nil
	}
	return file.advance(h, s, s+1)
}

// advance returns the messages before step upTo that the file lacks, and notes
// that the file will then have all steps before held.
func (file *File) advance(h *handshake, upTo, held step) []packet.Frame {
	lacking := h.frames[file.held[h]:upTo]
	file.held[h] = held
	if held > stepReply {
		file.removePending(h)
	}
	return lacking
}

func (file *File) addPending(h *handshake) {
	if _, ok := file.pending[h]; ok {
		return
	}
	file.pending[h] = struct{}{}
	for _, direction := range h.flows() {
		file.pendingQPNs[direction.QPN%qpnBuckets]++
	}
	file.setLengths()
}

func (file *File) removePending(h *handshake) {
	if _, ok := file.pending[h]; !ok {
		return
	}
	delete(file.pending, h)
	for _, direction := range h.flows() {
		file.pendingQPNs[direction.QPN%qpnBuckets]--
	}
	file.setLengths()
}

func (file *File) setLengths() {
	if len(file.pending) > 0 {
		file.shortest, file.span = 0, math.MaxUint
	} else {
		file.shortest, file.span = shortestCM, longestCM-shortestCM
	}
}
