package analyze

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// edited merges recordings by time on one interface, each later than the last by shift, and cuts frames to snap bytes.
func edited(t *testing.T, snap int, shift time.Duration, names ...string) string {
	t.Helper()
	var frames []packet.Frame
	for i, name := range names {
		file, err := os.ReadFile(recording(t, name))
		if err != nil {
			t.Fatal(err)
		}
		reader, err := pcapgo.NewReader(bytes.NewReader(file))
		if err != nil {
			t.Fatal(err)
		}
		for data, info, err := reader.ReadPacketData(); err == nil; data, info, err = reader.ReadPacketData() {
			at := info.Timestamp.Add(time.Duration(i) * shift).UnixNano()
			frames = append(frames, packet.Frame{Data: data[:min(snap, len(data))], Time: at, Length: uint32(info.Length)})
		}
	}
	slices.SortStableFunc(frames, func(a, b packet.Frame) int { return int(a.Time - b.Time) })
	var out bytes.Buffer
	writer := pcapgo.NewWriterNanos(&out)
	err := writer.WriteFileHeader(uncut, layers.LinkTypeEthernet)
	for i := 0; i < len(frames) && err == nil; i++ {
		f := &frames[i]
		err = writer.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(0, f.Time), CaptureLength: len(f.Data), Length: int(f.Length)}, f.Data)
	}
	path := filepath.Join(t.TempDir(), "edited.pcap")
	if err == nil {
		err = os.WriteFile(path, out.Bytes(), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

const uncut = 65535

// says runs rocecap, and checks its exit code and words. Those after a "!" must be absent.
func says(t *testing.T, args []string, code int, words ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Binary(t), args...)
	out, _ := command.CombinedOutput()
	if got := command.ProcessState.ExitCode(); got != code {
		t.Errorf("%v exits %d, not %d: %s", args, got, code, out)
	}
	for _, word := range words {
		if text, absent := strings.CutPrefix(word, "!"); strings.Contains("\n"+string(out), text) == absent {
			t.Errorf("%v fails on %q:\n%.1500s", args, word, out)
		}
	}
}

func TestVerdictIsThatOfBothEnds(t *testing.T) {
	const there, back = " lost on the way from 192.0.2.1 to 192.0.2.2", " lost on the way from 192.0.2.2 to 192.0.2.1"
	for name, words := range map[string][]string{
		"08-blackhole":           {"\nerror: ", "The requests were" + there},
		"21-answers-black-hole":  {"\nerror: ", "The answers were" + back},
		"15-lost-acks":           {"0 errors, 2 warnings", "The answer was" + back, "!" + there},
		"16-lost-read-responses": {"0 errors, 2 warnings", "The answer was" + back, "!" + there},
		"17-reordering":          {"\nwarning: ", "Cause: reordering", "!drop counters"},
		"20-many-qps-loss":       {"0 errors, 5 warnings", "The request was" + there, "!" + back},
	} {
		requester, responder := recording(t, name), recording(t, name+".responder-view")
		says(t, []string{"analyze", requester, "--peer", responder}, 0, append(words, "!capture at 192")...)
		says(t, []string{"analyze", responder, "--peer", requester}, 0, append(words, "!capture at 192")...)
	}
	says(t, []string{"analyze", recording(t, "08-blackhole.responder-view"), "--peer", recording(t, "08-blackhole")}, 0,
		"(frames 11-17 of the peer's capture)")
}

func TestMergedViewsRaiseNoNewAlarm(t *testing.T) {
	for _, name := range []string{"01-rc-send", "06a-loss-seqnak", "08-blackhole", "12-nvmeof", "14-rping-cm", "20-many-qps-loss"} {
		second := name + ".responder-view"
		if _, err := os.Stat(recording(t, second)); err != nil {
			second = name
		}
		for _, shift := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond, 100 * time.Second} {
			t.Run(fmt.Sprint(name, "/", shift), func(t *testing.T) {
				path := edited(t, uncut, shift, name, second)
				checkReport(t, analyzeFiles(t, testenv.Binary(t), path), len(testenv.Frames(t, path)), alarmsOf[name])
				says(t, []string{"analyze", path}, 0, "--peer")
			})
		}
	}
}

func TestCutHeadersAreToldOf(t *testing.T) {
	cut := func(name string, snap int) []string { return []string{"analyze", edited(t, snap, 0, name)} }
	says(t, cut("09-remote-access", 54), 0, "a fault may hide", "at least 62.")
	says(t, cut("09-remote-access", 62), 0, "remote access error", "!snap length")
	says(t, cut("07-rnr-exceeded", 54), 0, "\nwarning: ", "!error: ", "at least 62.")
	says(t, cut("08-blackhole", 54), 0, "\nerror: ")
	says(t, cut("10-cm-reject", 64), 0, "a fault may hide", "at least 322.")
	says(t, cut("12-nvmeof", 128), 0, "a fault may hide", "hides refusals and NVMe-oF")
}

func TestSelectionsAreJudgedByTheirFilter(t *testing.T) {
	selected := func(name, filter string) []string {
		path := filepath.Join(t.TempDir(), "selected.pcapng")
		says(t, []string{"read", recording(t, name), "-f", filter, "-w", path}, 0)
		return []string{"analyze", path}
	}
	says(t, selected("07-rnr-exceeded", "nak or rnr or cm"), 0, "leaves out ACKs")
	says(t, selected("02-rc-ops", "op write"), 0, "\nok: ", "!lacks")
	says(t, selected("12-nvmeof", "src gid 192.0.2.1"), 0, ", unknown ", "!, unknown 0")
}

func TestMistakesAreRefused(t *testing.T) {
	input, other := recording(t, "01-rc-send"), edited(t, uncut, 0, "02-rc-ops")
	frames := len(testenv.Frames(t, other))
	says(t, []string{"analyze", input, "--html", other}, 2, "looks like a capture")
	if len(testenv.Frames(t, other)) != frames {
		t.Error("the capture was overwritten")
	}
	page := filepath.Join(t.TempDir(), "page.html")
	for range 2 {
		says(t, []string{"analyze", input, "--html", page}, 0)
	}
	says(t, []string{"analyze"}, 2, "name a capture file or a directory, or - for stdin")
	says(t, []string{"read", input, "--since", "+2s", "--until", "+1s"}, 2, "later than --until")
	says(t, []string{"read", input, "--since", "2026-01-02", "--until", "2026-01-01"}, 2, "later than --until")
}

func TestFramesCutBeforeTheBTHGiveTheSnapLength(t *testing.T) {
	for _, c := range []struct {
		name string
		snap int
		need string
	}{{"04-ipv6", 68, "at least 342"}, {"04-ipv6", 54, "at least 342"}, {"01-rc-send", 48, "at least 322"}} {
		path := edited(t, c.snap, 0, c.name)
		says(t, []string{"analyze", path}, 0, "\nwarning: ", c.need, "!no RoCE")
		says(t, []string{"read", path}, 0, c.need, "!no RoCE")
		says(t, []string{"analyze", recording(t, c.name), "--peer", path}, 0, c.need, "!network lost")
	}
}

func TestMergingWithItselfChangesNoFinding(t *testing.T) {
	mergecap := testenv.Program(t, "mergecap")
	for _, name := range []string{"01-rc-send", "03a-ud", "04-ipv6", "06a-loss-seqnak", "08-blackhole", "12-nvmeof", "14-rping-cm", "20-many-qps-loss"} {
		for _, order := range [][]string{nil, {"-a"}} {
			for _, times := range []int{2, 3, 5} {
				t.Run(fmt.Sprint(name, order, times), func(t *testing.T) {
					path := filepath.Join(t.TempDir(), "merged.pcapng")
					args := slices.Concat(order, []string{"-w", path}, slices.Repeat([]string{recording(t, name)}, times))
					if out, err := exec.CommandContext(t.Context(), mergecap, args...).CombinedOutput(); err != nil {
						t.Fatalf("%v: %s", err, out)
					}
					checkReport(t, analyzeFiles(t, testenv.Binary(t), path), times*len(testenv.Frames(t, recording(t, name))), alarmsOf[name])
				})
			}
		}
	}
}

func TestASelectionTellsOfTheFramesThatWereTooShort(t *testing.T) {
	path := edited(t, 68, 0, "01-rc-send", "04-ipv6")
	for range 2 {
		next := filepath.Join(t.TempDir(), "shared.pcapng")
		says(t, []string{"read", path, "--headers-only", "-w", next}, 0)
		says(t, []string{"analyze", next}, 0, "\nwarning: ", "61 RoCE frames before the end of the BTH", "at least 342")
		path = next
	}
}

func TestRetriesInAFileWithOneTimeAreNoCopies(t *testing.T) {
	path := filepath.Join(t.TempDir(), "flat.pcap")
	var out bytes.Buffer
	writer := pcapgo.NewWriterNanos(&out)
	err := writer.WriteFileHeader(uncut, layers.LinkTypeEthernet)
	request := roce.Builder{Version: roce.V1, Src: roce.GID{15: 1}, Dst: roce.GID{15: 2}, Opcode: roce.OpSendOnly, QPN: 0x12, PSN: 7}
	for data, i := request.Append(nil), 0; i < 8 && err == nil; i++ {
		err = writer.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(1e9, 0), CaptureLength: len(data), Length: len(data)}, data)
	}
	if err = cmp.Or(err, os.WriteFile(path, out.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	says(t, []string{"analyze", path}, 0, "!\nok: ")
}
