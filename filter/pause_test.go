package filter

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestOnlyPFCSelectsPauses(t *testing.T) {
	for text, want := range map[string]struct{ pauses, warns bool }{
		"": {}, "not qpn 5": {}, "not pfc": {}, "not (pfc or nak)": {}, "not pfc or not vlan": {},
		"pfc": {pauses: true}, "PFC or nak": {pauses: true}, "pfc or not pfc": {pauses: true}, "not not pfc": {pauses: true},
		"pfc and not qpn 5": {pauses: true}, "(pfc or pid 7) and not cm": {pauses: true}, "not (not pfc and cm)": {pauses: true},
		"pfc and gid 192.0.2.1": {warns: true}, "(pfc and nak) or not qpn 5": {warns: true}, "pfc and pid 7": {warns: true},
	} {
		f := mustParse(t, text)
		bound, _ := f.Bind(nil)
		for _, form := range []*Filter{f, bound, f.Loosened()} {
			if granted := mustCompile(t, nil, form).Pauses == 2; form.MatchesPauses() != want.pauses || granted != want.pauses {
				t.Errorf("%q: selects pauses %v, compiled %v", text, form.MatchesPauses(), granted)
			}
		}
		if warns := len(f.Warnings()) > 0; warns != want.warns {
			t.Errorf("%q warns %q", text, f.Warnings())
		}
	}
	r := rand.New(rand.NewPCG(8, 8))
	for range 2000 {
		text := filtertest.Filter(r)
		if mustParse(t, text).MatchesPauses() && !strings.Contains(text, "pfc") || text != "" && !mustParse(t, "pfc or ("+text+")").MatchesPauses() {
			t.Fatalf("%q", text)
		}
	}
}

func TestLIDsAndPSNs(t *testing.T) {
	b := roce.Builder{PSN: 0xffffff}
	var native, ethernet roce.Packet
	if !native.ParseLink(packet.LinkInfiniBand, b.AppendInfiniBand(nil, roce.LRH{SLID: 703, DLID: 9})) || !ethernet.Parse(b.Append(nil)) {
		t.Fatal("the frames do not parse")
	}
	for text, want := range map[string][2]bool{
		"lid 703": {true, false}, "lid 1,0x9": {true, false}, "LID: 0x02bf": {true, false}, "lid 10-702": {}, "lid 0": {},
		"src lid 703": {true, false}, "dst lid 703": {}, "src lid 9": {}, "dst lid 9": {true, false}, "not lid 703": {false, true},
		"psn 16777215": {true, true}, "psn 0xfffff0-5": {true, true}, "psn 0xfffff0-0xfffffe,0-5": {}, "PSN 0xffffff,": {true, true},
	} {
		if f := mustParse(t, text); want != [2]bool{f.Match(&native), f.Match(&ethernet)} {
			t.Errorf("%q: want %v on InfiniBand and Ethernet", text, want)
		}
	}
	checkSame(t, "psn 0xfffffe-1", "psn 0,1,0xfffffe,0xffffff")
	for text, want := range map[string]string{
		"psn 200-100": `did you mean "100-200"?`, "psn 0x1000000": "too large", "lid 65536": "too large", "slid 3": "write src lid N",
		"src 703": `did you mean "src lid 703"?`, "pause": `did you mean "pfc"?`, "src psn 3": "must be followed by",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %s", text, err, want)
		}
	}
}
