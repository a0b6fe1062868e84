package qp

import "slices"

// maxQuestions bounds each of a device's two queues. The listing finds what does not fit.
const maxQuestions = 1 << 14

// questions are the numbers of a device's QPs to ask the kernel for, ahead of any listing.
type questions struct {
	// suspects are asked for first, and even if they are known.
	suspects, unknown []uint32
}

// ask calls add for each of the Host's devices, and wakes the journal.
func (h *Host) ask(add func(v *Inventory, device string, q *questions)) {
	h.locked(func(v *Inventory) {
		for _, device := range slices.Compact(slices.Sorted(slices.Values(h.followed))) {
			q := v.questions[device]
			if add(v, device, &q); device != AllDevices && len(q.suspects)+len(q.unknown) > 0 {
				v.questions[device] = q
				v.wake()
			}
		}
	})
}

func (v *Inventory) knows(device string, lqpn uint32) bool {
	e := v.current[Name{device: device, lqpn: lqpn}]
	return e != nil && (e.history.created() != 0 || e.RQPN != 0 || e.traits.Value().transport == "UD")
}

// Seek asks for those of the QPs that are unknown.
func (h *Host) Seek(numbers []uint32) {
	h.ask(func(v *Inventory, device string, q *questions) {
		for _, lqpn := range numbers {
			if len(q.unknown) < maxQuestions && !v.knows(device, lqpn) {
				q.unknown = append(q.unknown, lqpn)
			}
		}
	})
}

// Recheck asks for the state of the QPs that may be these ends, before any other.
func (h *Host) Recheck(ends []End) {
	h.ask(func(v *Inventory, device string, q *questions) {
		for _, end := range ends {
			switch {
			case end.Remote && !end.Local:
			case end.QPN != nil:
				q.suspects = append(q.suspects, *end.QPN)
			case end.PeerQPN != nil:
				for e := range v.table.withNumber(byRQPN, end.Addr, *end.PeerQPN) {
					if e.Gone == Alive && e.port().device == device && e.Matches(end) {
						q.suspects = append(q.suspects, e.LQPN)
					}
				}
			}
		}
		slices.Sort(q.suspects)
		q.suspects = slices.Compact(q.suspects)
		q.suspects = q.suspects[:min(len(q.suspects), maxQuestions)]
	})
}

// HasQuestions reports whether Questions may return any.
func (v *Inventory) HasQuestions(device string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	_, has := v.questions[device]
	return has
}

// Questions takes the most urgent numbers from a device's queues.
func (v *Inventory) Questions(device string, most int) []uint32 {
	v.mu.Lock()
	defer v.mu.Unlock()
	q := v.questions[device]
	numbers := slices.Clone(q.suspects[:min(most, len(q.suspects))])
	for q.suspects = q.suspects[len(numbers):]; len(numbers) < most && len(q.unknown) > 0; q.unknown = q.unknown[1:] {
		if !v.knows(device, q.unknown[0]) {
			numbers = append(numbers, q.unknown[0])
		}
	}
	if v.questions[device] = q; len(q.suspects)+len(q.unknown) == 0 {
		delete(v.questions, device)
	}
	return numbers
}
