package conversation_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/cli/demo/conversation"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func TestTsharkFindsNothingWrong(t *testing.T) {
	frames := conversation.WithLoss()
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	if err := w.WriteFileHeader(1514, layers.LinkTypeEthernet); err != nil {
		t.Fatal(err)
	}
	for _, f := range frames {
		info := gopacket.CaptureInfo{Timestamp: time.Unix(1, 0).Add(f.At), CaptureLength: len(f.Data), Length: len(f.Data)}
		if err := w.WritePacket(info, f.Data); err != nil {
			t.Fatal(err)
		}
	}
	tshark := exec.CommandContext(t.Context(), testenv.Program(t, "tshark"), "-r", "-", "-o", "ip.check_checksum:TRUE",
		"-Y", "infiniband && !_ws.malformed && !_ws.expert")
	tshark.Stdin = &file
	out, err := tshark.Output()
	if err != nil {
		t.Fatal(err)
	}
	summary := string(out)
	if clean := strings.Count(summary, "\n"); clean != len(frames) {
		t.Errorf("%d of %d frames are clean:\n%s", clean, len(frames), summary)
	}
	rest := summary
	for _, step := range []string{
		"ConnectRequest", "ConnectReply", "ReadyToUse", "Send Only", "Write First", "Read Request",
		"Read Response Last", "DisconnectRequest", "DisconnectReply",
	} {
		var ok bool
		if _, rest, ok = strings.Cut(rest, step); !ok {
			t.Fatalf("no %q in its place:\n%s", step, summary)
		}
	}
}

// Plays the receiving end of each queue pair, on the frames that arrive.
func TestEveryAnswerIsWhatAReceiverWouldGive(t *testing.T) {
	expected := map[uint32]uint32{} // the next request's PSN, by the receiver's QPN
	peer := map[uint32]uint32{}
	var requesterQPN uint32
	var written, read []byte
	var lost, discarded, naks int
	last := time.Duration(-1)
	for i, f := range conversation.WithLoss() {
		var p roce.Packet
		if !p.Parse(f.Data) || p.CheckICRC() != roce.ICRCGood || len(f.Data) > 1514 || f.At <= last ||
			f.FromRequester != (p.Src.String() == "192.0.2.1") {
			t.Fatalf("frame %d is invalid: %+v", i+1, f)
		}
		last = f.At
		cm, isCM := p.CM()
		aeth, _ := p.AETH()
		payload, _ := p.Payload()
		switch {
		case f.Lost:
			lost++
		case cm.Kind == roce.CMReq:
			expected[cm.QPN], requesterQPN = cm.PSN, cm.QPN
		case cm.Kind == roce.CMRep:
			expected[cm.QPN], peer[cm.QPN], peer[requesterQPN] = cm.PSN, requesterQPN, cm.QPN
		case isCM:
		case aeth.Syndrome == roce.NAKSequence:
			naks++
			if want := expected[peer[p.QPN]]; p.PSN != want || discarded == 0 {
				t.Errorf("frame %d: NAK of %d after %d discards, want %d", i+1, p.PSN, discarded, want)
			}
		case p.Opcode == roce.OpAck:
			if want := expected[peer[p.QPN]] - 1; p.PSN != want {
				t.Errorf("frame %d: ACK of %d, want %d", i+1, p.PSN, want)
			}
		case p.Opcode == roce.OpReadRequest: // its responses use up the PSNs
		case p.Opcode.Family() == roce.FamilyRead:
			if p.PSN != expected[peer[p.QPN]] {
				t.Errorf("frame %d: response %d is out of sequence", i+1, p.PSN)
			}
			expected[peer[p.QPN]]++
			read = append(read, payload...)
		case p.PSN != expected[p.QPN]:
			discarded++
		default:
			expected[p.QPN]++
			if p.Opcode.Family() == roce.FamilyWrite {
				written = append(written, payload...)
			}
		}
	}
	if lost != 1 || naks != 1 || discarded != 3 || len(peer) != 2 {
		t.Errorf("%d lost, %d NAKs, %d discarded, %d QPNs", lost, naks, discarded, len(peer))
	}
	if len(written) != 6000 || !bytes.Equal(written, read) {
		t.Errorf("wrote %d bytes, and read back %d others", len(written), len(read))
	}
}
