package conn

import (
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestAPauseHidesOnlyAnAnswerThatWasDueAtOnce(t *testing.T) {
	var l CaptureLoss
	l.addGap(packet.Gap{From: 10e9, To: 14e9, Reason: packet.StandbyReason})
	l.addGap(packet.Gap{From: 20e9, To: 21e9, Reason: "receive queue full"})
	if l.PausedAfter(10e9-50e6) || !l.PausedAfter(10e9-1e6) || l.During(Span{9e9, 15e9}) || !l.During(Span{17e9, 22e9}) || l.Pauses != 1 {
		t.Errorf("%+v", l)
	}
}
