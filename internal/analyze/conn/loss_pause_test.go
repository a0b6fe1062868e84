package conn

import (
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestAPauseHidesOnlyAnAnswerThatWasDueAtOnce(t *testing.T) {
	var l CaptureLoss
	l.addGap(packet.Gap{From: 10e9, To: 14e9, Reason: packet.StandbyReason}, 1)
	l.addGap(packet.Gap{From: 20e9, To: 21e9, Reason: "receive queue full"}, 1)
	if l.PausedAfter(10e9-50e6, 1) || !l.PausedAfter(10e9-1e6, 1) || l.During(Span{9e9, 15e9}, 1) || !l.During(Span{17e9, 22e9}, 1) || l.Pauses != 1 {
		t.Errorf("%+v", l)
	}
}

func TestALossCountsOnlyForTheFlowsThatMayHaveUsedItsPort(t *testing.T) {
	var l CaptureLoss
	l.addGap(packet.Gap{From: 1, To: 2}, 1)
	l.addGap(packet.Gap{From: 3, To: 4}, AnyPort)
	if !l.During(Span{1, 2}, 1) || l.During(Span{1, 2}, 2) || !l.During(Span{1, 2}, AnyPort) || !l.During(Span{3, 4}, 2) {
		t.Errorf("%+v", l)
	}
}
