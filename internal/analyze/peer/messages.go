package peer

import (
	"bytes"
	"cmp"

	"github.com/rocecap/rocecap/roce"
)

// message is a CM message. Its flow, its transaction and its kind tell it and its repeats from all others.
type message struct {
	index  int64
	flow   int32
	header [18]byte
}

func compareMessages(a, b message) int {
	return cmp.Or(cmp.Compare(a.flow, b.flow), bytes.Compare(a.header[:], b.header[:]))
}

// noteMessage takes a CM message that is about to be added.
func (l *loader) noteMessage(flow int32, p *roce.Packet) {
	m := message{index: l.ends[l.end].length(), flow: flow}
	if payload, _ := p.Payload(); copy(m.header[:], payload) == len(m.header) {
		l.messages.Append(m)
	}
}

func (l *loader) findSentAgain() {
	sentAgain := l.ends[l.end].sentAgain
	l.messages.Sort(func(a, b message) int { return cmp.Or(compareMessages(a, b), cmp.Compare(a.index, b.index)) })
	before := message{flow: none}
	for _, m := range l.messages.Drain() {
		if compareMessages(before, m) == 0 {
			sentAgain.Append(before.index)
		}
		before = m
	}
	sentAgain.Sort(cmp.Compare[int64])
}
