package peer

import (
	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/flow"
)

// marks are a few bits that are known of a PSN.
type marks uint8

const markBits = 3

// psnMarks has the marks of every PSN in a number of sequences, for one flow at a time.
type psnMarks struct {
	words *spill.Array[markWord]
	// round tells this flow's words from those that earlier flows left.
	round uint64
	// base is the PSN that comes first, so that all short flows use the same page.
	base uint32
}

// markWord has each bit of the marks of 64 PSNs.
type markWord struct {
	round uint64
	bits  [markBits]uint64
}

const wordsOfSequence = (flow.PSNMask + 1) / 64

func newPSNMarks(store *spill.Store, sequences int64) psnMarks {
	return psnMarks{words: spill.NewArray[markWord](store, sequences*wordsOfSequence)}
}

// reset clears all marks, for a flow that begins at about that PSN.
func (p *psnMarks) reset(base uint32) { p.round, p.base = p.round+1, base }

func (p *psnMarks) locate(sequence int64, psn uint32) (at int64, word markWord, bit uint32) {
	psn = (psn - p.base) & flow.PSNMask
	at = sequence*wordsOfSequence + int64(psn/64)
	if word = p.words.At(at); word.round != p.round {
		word = markWord{round: p.round}
	}
	return at, word, psn % 64
}

func (p *psnMarks) get(sequence int64, psn uint32) (m marks) {
	_, word, bit := p.locate(sequence, psn)
	for k, bits := range word.bits {
		m |= marks(bits>>bit&1) << k
	}
	return m
}

func (p *psnMarks) set(sequence int64, psn uint32, m marks) {
	at, word, bit := p.locate(sequence, psn)
	for k := range word.bits {
		word.bits[k] = word.bits[k]&^(1<<bit) | uint64(m>>k&1)<<bit
	}
	p.words.Set(at, word)
}
