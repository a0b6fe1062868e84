package capfile

import (
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

func agreeWithCapinfos(t *testing.T, paths []string) {
	t.Helper()
	lines := strings.Split(run(t, "capinfos", append([]string{"-TrMc"}, paths...)...), "\n")
	for i, path := range paths {
		records, info := read(t, path)
		same(t, "frames", fmt.Sprintf("%s\t%d", path, len(records)), lines[i])
		same(t, path, info.Files[0].Frames, uint64(len(records)))
	}
}

// agreeWithTshark compares each frame's number, time, length and bytes with those that tshark finds in theirs.
func agreeWithTshark(t *testing.T, theirs string, ours ...string) {
	t.Helper()
	lines := strings.Split(testenv.Tshark(t, "-n", "-r", theirs, "--disable-protocol", "eth", "-o", "frame.generate_md5_hash:TRUE",
		"-T", "fields", "-e", "frame.time_epoch", "-e", "frame.len", "-e", "frame.md5_hash"), "\n")
	records, _ := read(t, ours...)
	var last uint64
	if len(records) > 0 {
		last = records[len(records)-1].Number
	}
	if last != uint64(len(lines)-1) {
		t.Fatalf("%s: the last frame is number %d, tshark has %d", theirs, last, len(lines)-1)
	}
	for _, r := range records {
		want := strings.Split(lines[r.Number-1], "\t")
		got := []string{fmt.Sprintf("%d.%09d", r.Time/1e9, r.Time%1e9), strconv.Itoa(int(r.Length)), fmt.Sprintf("%x", md5.Sum(r.Data))}
		if want[0] == "" { // a simple packet block
			got[0] = ""
		}
		if r.Link == packet.LinkERF { // tshark does not count the ERF header as part of the frame
			got, want = got[:1], want[:1]
		}
		if same(t, fmt.Sprintf("%s frame %d", theirs, r.Number), got, want); t.Failed() {
			return
		}
	}
}

// agreeOnAll joins the classic pcap files, since tshark is slow to start.
func agreeOnAll(t *testing.T, paths []string) {
	t.Helper()
	agreeWithCapinfos(t, paths)
	var classic []string
	var all []Record
	for _, path := range paths {
		if records, info := read(t, path); info.Files[0].Format == "pcap" && info.Interfaces[0].Link != packet.LinkERF {
			classic, all = append(classic, path), append(all, records...)
		} else {
			agreeWithTshark(t, path, path)
		}
	}
	joined := filepath.Join(t.TempDir(), "joined.pcapng")
	run(t, "mergecap", append([]string{"-a", "-I", "none", "-w", joined}, classic...)...)
	agreeWithTshark(t, joined, joined)
	again, _ := read(t, joined)
	if len(again) != len(all) {
		t.Fatalf("%d frames in the files, %d after mergecap", len(all), len(again))
	}
	for i := 0; i < len(all) && !t.Failed(); i++ {
		all[i].Interface = again[i].Interface
		same(t, classic[0]+" and the rest", all[i].Frame, again[i].Frame)
	}
}

func TestOwnCapturesAgreeWithWireshark(t *testing.T) {
	t.Parallel()
	agreeOnAll(t, must(filepath.Glob(filepath.Join(testenv.RepoDir(t), "testdata", "*", "*.pcap*"))))
}

func TestPublicCapturesAgreeWithWireshark(t *testing.T) {
	t.Parallel()
	agreeOnAll(t, must(filepath.Glob(filepath.Join(filepath.Dir(testenv.Public(t, "qinq.pcap")), "*.pcap*"))))
}

func erf(fixedTime uint64, lost uint16) []byte {
	b := append(le.AppendUint64(nil, fixedTime), 21, 4, 0, 16+40)
	return append(append(binary.BigEndian.AppendUint16(b, lost), 0, 40), make([]byte, 40)...)
}

func TestVariantsAgreeWithWireshark(t *testing.T) {
	t.Parallel()
	dir, sample := t.TempDir(), testenv.SoftRoCE(t)[0]
	paths := []string{
		save(t, oddities().b),
		save(t, newPcap(binary.BigEndian, 0xa1b2c3d4, 1).record(1_700_000_000, 999_999, frame(60)).b),
		save(t, newPcap(binary.BigEndian, 0xa1b23c4d, 1).record(1_700_000_000, 999_999_999, frame(61)).b),
		save(t, newPcap(le, 0xa1b2c3d4, 197).record(5, 0, erf(1_700_000_000<<32|0xfedcba98, 0)).record(5, 0, erf(1_700_000_001<<32|3, 0)).b),
		save(t, []byte(run(t, "gzip", "-c", sample))),
		save(t, []byte(run(t, "zstd", "-c", sample))),
	}
	for i, options := range []string{"-F pcap", "-F nsecpcap -t 0.000000123", "-F modpcap", "-F pcap -s 50", "-F pcapng -s 50 -a 2:hello"} {
		paths = append(paths, filepath.Join(dir, strconv.Itoa(i)))
		run(t, "editcap", append(strings.Fields(options), sample, paths[len(paths)-1])...)
	}
	agreeOnAll(t, paths)
}

func TestMergeAgreesWithMergecap(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(testenv.RepoDir(t), "testdata", "softroce")
	shifted, merged := filepath.Join(t.TempDir(), "shifted"), filepath.Join(t.TempDir(), "merged")
	// mergecap breaks ties its own way, so the shift avoids them.
	run(t, "editcap", "-F", "nsecpcap", "-t", "0.000100001", filepath.Join(dir, "06a-loss-seqnak.pcap"), shifted)
	paths := []string{filepath.Join(dir, "14-rping-cm.pcap"), shifted, filepath.Join(dir, "06a-loss-seqnak.pcap"), filepath.Join(dir, "01-rc-send.pcap")}
	run(t, "mergecap", append([]string{"-I", "none", "-w", merged}, paths...)...)
	agreeWithTshark(t, merged, paths...)
}
