package qp

import (
	"slices"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestSuspectsComeFirstAndKnownQPsAreNotSought(t *testing.T) {
	host, known := newLive(), *rc(1, 5, 6, 42)
	host.Attach(&host.Host, []string{known.Device})
	host.list(start, known)
	host.Seek([]uint32{5, 7, 8, 9})
	host.Recheck([]End{{PeerQPN: &known.RQPN, Addr: known.PortGIDs[0].As16(), Local: true}, {QPN: new(uint32(3)), Remote: true}})
	first := host.Questions(known.Device, 2)
	host.list(start, known, *rc(1, 8, 10, 42))
	if rest := host.Questions(known.Device, 2); !slices.Equal(first, []uint32{5, 7}) || !slices.Equal(rest, []uint32{9}) || host.HasQuestions(known.Device) {
		t.Errorf("it asks for %v and then %v", first, rest)
	}
}

func TestAnOldReplyDoesNotUndoAnAnswer(t *testing.T) {
	host, healthy := newLive(), *rc(1, 5, 6, 42)
	failed := healthy
	failed.State = "ERR"
	host.begin()
	answers := &Listing{Device: failed.Device, QPs: []packet.QP{failed}, Ended: start}
	host.Begin(answers)
	host.TakeAnswers(answers)
	host.list(start, healthy)
	if qps := host.Alive(); len(qps) != 1 || qps[0].State != "ERR" {
		t.Errorf("the host has %+v", qps)
	}
}
