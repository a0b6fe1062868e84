package roce_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func TestOpcodeTable(t *testing.T) {
	headerLens := map[int]int{
		0x03: 4, 0x05: 4, 0x06: 16, 0x09: 4, 0x0a: 16, 0x0b: 20, 0x0c: 16, 0x0d: 4, 0x0f: 4, 0x10: 4,
		0x11: 4, 0x12: 12, 0x13: 28, 0x14: 28, 0x16: 4, 0x17: 4, 0x1c: 20, 0x1d: 16,
	}
	//                0x00            0x10
	const families = "sssssswwwwwwrrrrrkaaa-ss-----w--"
	letters := map[byte]string{'s': "send", 'w': "write", 'r': "read", 'a': "atomic", 'k': "ack", '-': "none"}
	names := map[string]bool{}
	for code := range 256 {
		op, low := roce.Opcode(code), code&0x1f
		within := func(first, last int) bool { return code >= first && code <= last }
		rc, xrc := within(0, 0x14) || within(0x16, 0x17) || within(0x1c, 0x1d), within(0xa0, 0xb4) || within(0xb6, 0xb7)
		ud, cnp := within(0x64, 0x65), within(0x80, 0x81)
		length, family := 0, "none"
		exists := rc || xrc || ud || within(0x20, 0x2b)
		if exists {
			length, family = headerLens[low], letters[families[low]]
		}
		switch {
		case cnp:
			length = 16
		case ud:
			length += 8
		case xrc && !within(0xad, 0xb2):
			length += 4
		}
		aeth := (rc || xrc) && slices.Contains([]int{0x0d, 0x0f, 0x10, 0x11, 0x12}, low)
		got := fmt.Sprint(op.Known(), op.HeaderLen(), op.Family(), op.HasAETH(), op.HasDETH(), op.IsCNP())
		if want := fmt.Sprintf("%v %d %s %v %v %v", exists || cnp, length, family, aeth, ud, cnp); got != want {
			t.Errorf("%#x %v: got %s, want %s", code, op, got, want)
		}
		names[op.String()] = true
	}
	if len(names) != 255 {
		t.Errorf("%d names; only the two CNPs should share one", len(names))
	}
}

func TestSyndromeRanges(t *testing.T) {
	for code := range 256 {
		s := roce.Syndrome(code)
		if s.IsACK() != (code < 0x20) || s.IsRNR() != (code>>5 == 1) || s.IsNAK() != (code>>5 == 3) ||
			(s.RNRDelay() > 0) != s.IsRNR() {
			t.Errorf("%#x: ACK %v, RNR %v (%v), NAK %v", code, s.IsACK(), s.IsRNR(), s.RNRDelay(), s.IsNAK())
		}
	}
}

func TestRNRDelaysEqualTsharks(t *testing.T) {
	codes := 0
	for line := range strings.Lines(testenv.Tshark(t, "-G", "values")) {
		rest, ok := strings.CutPrefix(line, "V\tinfiniband.aeth.syndrome.timer\t")
		if !ok {
			continue
		}
		number, text, _ := strings.Cut(rest, "\t")
		code, err := strconv.ParseUint(number, 0, 5)
		if err != nil {
			t.Fatal(err)
		}
		want, err := time.ParseDuration(strings.Join(strings.Fields(text), ""))
		if got := (roce.SyndromeRNR | roce.Syndrome(code)).RNRDelay(); err != nil || got != want {
			t.Errorf("code %d: got %v, tshark has %q", code, got, text)
		}
		codes++
	}
	if codes != 32 {
		t.Errorf("tshark lists %d codes", codes)
	}
}

func TestCMCodes(t *testing.T) {
	got := fmt.Sprint(roce.MTU(0).Bytes(), roce.MTU256.Bytes(), roce.MTU4096.Bytes(), roce.MTU(6).Bytes(),
		roce.Timeout(14).Duration(), roce.RejectStaleConnection, roce.RejectReason(34), roce.RejectReason(36),
		roce.CMReq-1, roce.CMAPR, roce.CMAPR+1)
	if want := "0 256 4096 0 67.108864ms stale connection unknown unknown unknown APR unknown"; got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// Each end announces the PSN that it expects, not the one that it sends.
func TestStartingPSNIsThePeers(t *testing.T) {
	announced, checked := map[uint32]uint32{}, 0
	for _, frame := range testenv.Frames(t, testenv.RepoDir(t)+"/testdata/softroce/14-rping-cm.pcap") {
		p := parse(t, frame)
		if cm, _ := p.CM(); cm.Kind == roce.CMReq || cm.Kind == roce.CMRep {
			announced[cm.QPN] = cm.PSN
		}
		isRequest := p.Opcode == roce.OpSendOnly || p.Opcode == roce.OpReadRequest
		if psn, first := announced[p.QPN]; first && isRequest {
			if p.PSN != psn {
				t.Errorf("QP %#x announced %d and first received %d", p.QPN, psn, p.PSN)
			}
			delete(announced, p.QPN)
			checked++
		}
	}
	if checked != 2 {
		t.Errorf("checked %d directions", checked)
	}
}
