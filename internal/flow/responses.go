package flow

import "github.com/rocecap/rocecap/roce"

// responses follows the READ responses of one end, which needs no knowledge of the requests.
type responses struct {
	// within is set until the last frame of a response.
	within       bool
	next, cursor int32
	// skipped are the PSNs between responses, most of which belong to other requests; holes are those within one.
	skipped, holes holes
}

// response follows a READ response that f sent.
func (t *Tracker) response(f *Flow, s *Step) {
	op := s.Opcode.Operation()
	opens := op == roce.OpReadResponseFirst || op == roce.OpReadResponseOnly
	ahead, d := Distance(f.nextResponse, s.PSN), t.detailOf(f)
	if d == nil && f.is(responding) && (ahead < 0 || ahead > 0 && !opens) {
		d = t.earn(f)
	}
	if d == nil {
		if s.Fresh = ahead >= 0 || !f.is(responding); s.Fresh {
			f.flags, f.nextResponse = f.flags|responding, (s.PSN+1)&PSNMask
		}
		return
	}
	if d.responses == nil && f.is(responding) {
		d.responses = &responses{within: true, next: int32(f.nextResponse), cursor: int32(f.nextResponse)}
	}
	r := d.responses
	if r == nil || ahead < -1<<22 {
		next := int32(s.PSN)
		if d.responses = (&responses{next: next}); r != nil {
			d.responses.holes.forgotten = r.holes.below(r.next)
		}
		r = d.responses
		r.skipped.add(next-Window, next)
	}
	if r.next > rebaseAt {
		lower(&r.next, &r.cursor)
		r.skipped.rebase()
		r.holes.rebase()
	}
	psn := Extend(r.next, s.PSN)
	if psn >= r.next {
		switch {
		case psn == r.next:
		case r.within && !opens && psn < r.next+Window:
			r.holes.add(r.next, psn)
			s.Skips = true
		default:
			r.skipped.add(r.next, psn)
		}
		s.Fresh, r.next = true, psn+1
		r.within = op == roce.OpReadResponseFirst || op == roce.OpReadResponseMiddle
	} else {
		s.Fresh = r.holes.fill(psn, 1) || r.skipped.fill(psn, 1)
		s.again = psn < r.cursor && opens && !s.Fresh
	}
	r.cursor, f.flags, f.nextResponse = psn+1, f.flags|responding, Wire(r.next)
}
