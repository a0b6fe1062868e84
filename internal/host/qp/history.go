package qp

import (
	"encoding/binary"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// maxStates is how many changes of state a QP keeps. Those of its set-up stay, and the latest.
const maxStates, setUpStates = 16, 3

// history packs what no two QPs share: their times, first PSNs and changes of state. That takes about 48 bytes
// where the fields take 250. It is empty for a QP of which the journal knows nothing.
type history string

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func timeOf(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds).UTC()
}

func historyOf(q *packet.QP) history {
	if q.Created.IsZero() && q.Destroyed.IsZero() && !q.SQPSN.Known && !q.RQPSN.Known && len(q.States) == 0 {
		return ""
	}
	last := nanoseconds(q.Created)
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, 128), uint64(last))
	b = binary.AppendVarint(b, nanoseconds(q.Destroyed))
	for _, psn := range [...]packet.Setting[uint32]{q.SQPSN, q.RQPSN} {
		if psn.Known {
			b = binary.AppendVarint(b, int64(psn.Value)+1)
		} else {
			b = binary.AppendVarint(b, 0)
		}
	}
	for i, change := range q.States {
		if i < setUpStates || i >= len(q.States)-(maxStates-setUpStates) {
			b, last = binary.AppendVarint(b, nanoseconds(change.Time)-last), nanoseconds(change.Time)
			b = append(binary.AppendVarint(b, int64(len(change.State))), change.State...)
			b = append(binary.AppendVarint(b, int64(len(change.Cause))), change.Cause...)
		}
	}
	return history(b)
}

// created is 0 if that is unknown.
func (h history) created() int64 {
	if h == "" {
		return 0
	}
	return int64(binary.LittleEndian.Uint64([]byte(h[:8])))
}

func (h history) restore(q *packet.QP) {
	if h == "" {
		return
	}
	last, rest := h.created(), h[8:]
	q.Created, q.Destroyed = timeOf(last), timeOf(rest.takeNumber())
	for _, psn := range [...]*packet.Setting[uint32]{&q.SQPSN, &q.RQPSN} {
		if n := rest.takeNumber(); n != 0 {
			*psn = packet.SetTo(uint32(n - 1))
		}
	}
	if rest != "" {
		q.States = make([]packet.StateChange, 0, setUpStates)
	}
	for rest != "" {
		last += rest.takeNumber()
		q.States = append(q.States, packet.StateChange{Time: timeOf(last), State: rest.takeText(), Cause: rest.takeText()})
	}
}

func (h *history) takeNumber() int64 {
	n, size := binary.Varint([]byte((*h)[:min(len(*h), binary.MaxVarintLen64)]))
	*h = (*h)[size:]
	return n
}

func (h *history) takeText() string {
	size := h.takeNumber()
	text := (*h)[:size]
	*h = (*h)[size:]
	return string(text)
}

// Enter notes a change of state. Of two reports of one change, the one that says more stays.
func Enter(q *packet.QP, change packet.StateChange) {
	last := len(q.States) - 1
	switch {
	case q.State != change.State:
		q.State, q.States = change.State, append(q.States, change)
	case last < 0 || change.Cause == packet.CauseListed:
	// An owner who learns of a failure often asks for the error state as well, but later than the listing.
	case q.States[last].Cause == packet.CauseListed && (change.Cause != "" || change.Time.Before(q.States[last].Time.Add(callTime))):
		q.States[last] = change
	case q.States[last].Cause == packet.CauseDevice && change.Cause != "":
		q.States[last].Cause = change.Cause
	}
}

// callTime is how long before a call returns a listing may show its effect.
const callTime = 10 * time.Millisecond
