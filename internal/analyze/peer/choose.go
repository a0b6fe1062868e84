package peer

import (
	"cmp"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
)

// chooser pairs identical copies. It goes by anchors, which are the frames that were matched without a choice.
type chooser struct {
	*matcher
	choices *spill.Array[choice]
	// copies are those of all the choices, in each capture.
	copies [2]*spill.Array[identified]
	// questions are about each copy whose capture has fewer than the other, in the order of the choices.
	questions [2]*spill.Array[question]
}

type choice struct {
	flow int32
	copies
}

// question asks for the clocks' offset at the anchors around a frame: those of its route, or any if that has none.
type question struct {
	// asked is its place among the questions.
	asked int64
	index int64
	route int
	// earlier is the answer from before the frame, if known is set.
	known   bool
	earlier int64
}

// offsets are those of the anchors before and after a frame. Where there is only one, they are the same.
type offsets struct{ earlier, later int64 }

func newChooser(m *matcher) *chooser {
	c := &chooser{matcher: m, choices: spill.NewArray[choice](m.store, 0)}
	for e := range m.ends {
		c.copies[e], c.questions[e] = spill.NewArray[identified](m.store, 0), spill.NewArray[question](m.store, 0)
	}
	return c
}

// add keeps copies from the matcher's sorted frames until all anchors are known.
func (c *chooser) add(fl *flowFrames, same copies) {
	kept := choice{flow: fl.id}
	for e, own := range same {
		kept.copies[e] = stretch{c.copies[e].Len(), c.copies[e].Len() + own.length()}
		for k := own.from; k < own.to; k++ {
			one := c.sorted[e].At(k)
			if c.copies[e].Append(one); own.length() < same[1-e].length() {
				c.questions[e].Append(question{asked: c.questions[e].Len(), index: one.index, route: fl.route.id})
			}
		}
	}
	c.choices.Append(kept)
}

// choose pairs each of the few copies in one capture with one of the many in the
// other, in order. None is left over, so a wrong choice never adds to the loss.
func (c *chooser) choose() {
	anchored := c.matched > 0
	answers := [2]*spill.Array[offsets]{c.answer(local), c.answer(remote)}
	var asked [2]int64
	for _, choice := range c.choices.Drain() {
		e := local
		if choice.copies[remote].length() < choice.copies[local].length() {
			e = remote
		}
		few, many := choice.copies[e], choice.copies[1-e]
		for uneven := few.length() < many.length(); few.from < few.to; few.from, many.from = few.from+1, many.from+1 {
			var pair [2]identified
			pair[e] = c.copies[e].At(few.from)
			if spare := many.length() - few.length(); spare > 0 && anchored {
				many.from = closest(pair[e].time, answers[e].At(asked[e]), c.copies[1-e], stretch{many.from, many.from + spare + 1})
			}
			if uneven {
				asked[e]++
			}
			pair[1-e] = c.copies[1-e].At(many.from)
			c.link(c.flows[choice.flow], &pair)
		}
	}
	for e := range c.ends {
		c.copies[e].Free()
		answers[e].Free()
	}
}

// answer returns the answers to the questions about capture e. It walks the capture once in each direction.
func (c *chooser) answer(e int) *spill.Array[offsets] {
	questions := c.questions[e]
	defer questions.Free()
	answers := spill.NewArray[offsets](c.store, questions.Len())
	if questions.Len() == 0 || c.matched == 0 {
		return answers
	}
	questions.Sort(func(a, b question) int { return cmp.Compare(a.index, b.index) })
	forward := c.walk(e, 0, +1)
	for k, q := range questions.All() {
		q.earlier, q.known = forward.lastAnchor(q)
		questions.Set(k, q)
	}
	backward, batch := c.walk(e, c.ends[e].length()-1, -1), spill.NewBatch(answers)
	for k := questions.Len() - 1; k >= 0; k-- {
		q := questions.At(k)
		later, known := backward.lastAnchor(q)
		switch {
		case !known:
			later = q.earlier
		case !q.known:
			q.earlier = later
		}
		batch.Set(q.asked, offsets{q.earlier, later})
	}
	batch.Flush()
	return answers
}

// walk goes through a capture, and keeps the offset of the last anchor that it passed.
type walk struct {
	*comparer
	e           int
	index, step int64
	byRoute     []anchor
	ofAll       anchor
}

type anchor struct {
	offset int64
	passed bool
}

func (c *chooser) walk(e int, from, step int64) *walk {
	return &walk{comparer: c.comparer, e: e, index: from, step: step, byRoute: make([]anchor, len(c.routes))}
}

// lastAnchor goes on to the frame of a question, and answers it for the side that lies behind.
func (w *walk) lastAnchor(q question) (offset int64, known bool) {
	anyRoute := w.routes[q.route].Matched == 0
	// As a rule there is an anchor close by, which spares a long walk.
	const closeBy = 256
	for back := int64(1); back <= closeBy && distance(w.index, q.index) > closeBy; back++ {
		if r, m := w.matchAt(w.e, q.index-back*w.step); r != nil && (anyRoute || r.id == q.route) {
			return m.offset(), true
		}
	}
	for ; w.index != q.index; w.index += w.step {
		if r, m := w.matchAt(w.e, w.index); r != nil {
			w.ofAll = anchor{m.offset(), true}
			w.byRoute[r.id] = w.ofAll
		}
	}
	if anyRoute {
		return w.ofAll.offset, w.ofAll.passed
	}
	return w.byRoute[q.route].offset, w.byRoute[q.route].passed
}

// closest returns which candidate has the time that a frame should have in the
// other capture. If a clock jumped, one of the anchors around the frame still holds.
func closest(now int64, around offsets, list *spill.Array[identified], candidates stretch) int64 {
	miss := func(k int64) int64 {
		t := list.At(k).time
		return min(distance(t, now+around.earlier), distance(t, now+around.later))
	}
	// Looking a few copies past the best so far gets over a jump, in linear time.
	const lookAhead = 16
	best, least := candidates.from, miss(candidates.from)
	for k := best + 1; k < candidates.to && k <= best+lookAhead; k++ {
		if by := miss(k); by < least {
			best, least = k, by
		}
	}
	return best
}
