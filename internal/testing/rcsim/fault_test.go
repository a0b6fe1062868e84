package rcsim

import (
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestFaultsEndAsTheProtocolSays(t *testing.T) {
	const moment = 100 * time.Millisecond
	reads, writes := []Op{Read}, []Op{Write}
	for name, test := range map[string]struct {
		config Config
		// want is why A's QP fails, if it does.
		want Reason
	}{
		"responder ahead":          {Config{Fault: Fault{Kind: OtherPSN, PSNs: 1000}}, RetriesExceeded},
		"responder behind":         {Config{Fault: Fault{Kind: OtherPSN, PSNs: -1}}, RetriesExceeded},
		"responder amid a message": {Config{Ops: writes, Fault: Fault{Kind: OtherPSN, PSNs: 1}}, Refused},
		"reused PSN":               {Config{Ops: reads, Depth: 1, Fault: Fault{Kind: ReusedPSN}}, RetriesExceeded},
		"larger writes":            {Config{Ops: writes, Fault: Fault{Kind: OtherMTU, MTU: roce.MTU512}}, Refused},
		"smaller writes":           {Config{Ops: writes, Fault: Fault{Kind: OtherMTU, MTU: roce.MTU2048}}, Refused},
		"larger responses":         {Config{Ops: reads, Fault: Fault{Kind: OtherMTU, MTU: roce.MTU4096}}, BadResponse},
		"smaller responses":        {Config{Ops: reads, Fault: Fault{Kind: OtherMTU, MTU: roce.MTU512}}, BadResponse},
		"Soft-RoCE's responses":    {Config{Ops: reads, SoftRoCE: true, Fault: Fault{Kind: OtherMTU, MTU: roce.MTU4096}}, RetriesExceeded},
		"version":                  {Config{Fault: Fault{Kind: OtherVersion}}, RetriesExceeded},
		"partition":                {Config{Fault: Fault{Kind: OtherPKey}}, RetriesExceeded},
		"one limited member":       {Config{PKeys: [2]uint16{0xffff, 0x7fff}}, ""},
		"two limited members":      {Config{PKeys: [2]uint16{0x7fff, 0x7fff}}, RetriesExceeded},
		"GID":                      {Config{Fault: Fault{Kind: OtherGID}}, RetriesExceeded},
		"never ready":              {Config{Fault: Fault{Kind: LeftInInit}}, RetriesExceeded},
		"ready late":               {Config{Fault: Fault{Kind: LeftInInit, Lasts: moment}}, ""},
		"destroyed":                {Config{Fault: Fault{Kind: Destroyed, After: 9}}, RetriesExceeded},
		"corrupt answers":          {Config{Fault: Fault{Kind: Corrupted, At: B}}, RetriesExceeded},
		"link flap":                {Config{Fault: Fault{Kind: LinkDown, Lasts: moment}}, ""},
		"short pause":              {Config{Pause: Pause{Lasts: moment}}, ""},
		"long pause":               {Config{Pause: Pause{Lasts: time.Second}}, RetriesExceeded},
		"another priority's pause": {Config{Pause: Pause{Lasts: time.Second, Priority: 3}}, ""},
		"no receive":               {Config{Ops: []Op{WriteImmediate}, NotReady: 1, RNRRetries: 3}, RNRRetriesExceeded},
		"no page":                  {Config{Ops: reads, Paging: 1, RNRRetries: 3}, RNRRetriesExceeded},
	} {
		test.config.MinSize = 3000
		truth := Stream(test.config, nil)
		var got Reason
		if i := slices.IndexFunc(truth.Failures, func(f Failure) bool { return f.Side == A }); i >= 0 {
			got = truth.Failures[i].Why
		}
		if got != test.want || (got == "") != (truth.Completed == 50) {
			t.Errorf("%s: %q after %d messages, not %q", name, got, truth.Completed, test.want)
		}
	}
}

// testdata/cases/psn-ahead.pcapng has these answers from the real one.
func TestSoftRoCEAcknowledgesEachFrameThatIsBehind(t *testing.T) {
	run := Run(Config{SoftRoCE: true, SamePSNs: true, Ops: []Op{Send}, MinSize: 3000, MaxSize: 3000, Depth: 1, Fault: Fault{Kind: OtherPSN, PSNs: 100}})
	answers := parsed(t, run.Views[A], packet.DirectionIn)
	if len(answers) != 8*3 || slices.ContainsFunc(answers, func(p roce.Packet) bool { return p.PSN != 1<<24-1 }) {
		t.Fatalf("%d answers: %v", len(answers), answers)
	}
}

func TestOnlyTheReceiverSeesCorruption(t *testing.T) {
	for _, native := range []bool{false, true} {
		run := Run(Config{InfiniBand: native, Fault: Fault{Kind: Corrupted}})
		sent, arrived := parsed(t, run.Views[A], packet.DirectionOut)[0], parsed(t, run.Views[B], packet.DirectionIn)[0]
		if sent.CheckICRC() != roce.ICRCGood || arrived.CheckICRC() != roce.ICRCBad {
			t.Errorf("InfiniBand %t: sent %v, arrived %v", native, sent.CheckICRC(), arrived.CheckICRC())
		}
	}
}
