package live

import (
	"bytes"
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// record is a frame in a pcapng file.
type record struct {
	data      []byte
	wireLen   int
	time      time.Time
	direction direction
	gap       int // frames dropped just before this one
	comment   string
}

type pcapng struct {
	records []record
	// closed says that the file has final statistics, and dropped is their count of lost frames.
	closed  bool
	dropped int
}

// readPcapng shares no code with rocecap. It exists because gopacket hides packet options and tshark is too slow
// for a guest; TestWiresharkAgrees checks that tshark reads the same.
func readPcapng(t *testing.T, path string) pcapng {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	file, rest := parsePcapng(content)
	if len(rest) > 0 || len(content) == 0 {
		t.Fatalf("%s has %d bytes, of which the last %d are no whole block", path, len(content), len(rest))
	}
	if frames := testenv.Frames(t, path); len(frames) != len(file.records) {
		t.Fatalf("gopacket reads %d frames in %s, and the test %d", len(frames), path, len(file.records))
	}
	return file
}

var little = binary.LittleEndian

// parsePcapng reads the whole blocks of a little-endian file with nanosecond times.
func parsePcapng(content []byte) (file pcapng, rest []byte) {
	const (
		statisticsBlock, packetBlock    = 5, 6
		optComment, epbFlags, epbDrops  = 1, 2, 4
		isbInterfaceDrops, isbHostDrops = 5, 7
	)
	for len(content) >= 12 {
		length := int(little.Uint32(content[4:]))
		if length < 12 || length > len(content) {
			break
		}
		kind, body := little.Uint32(content), content[8:length-4]
		content = content[length:]
		switch kind {
		case packetBlock:
			captured := int(little.Uint32(body[12:]))
			options := parseOptions(body[20+padded(captured):])
			file.records = append(file.records, record{
				data:      body[20:][:captured],
				wireLen:   int(little.Uint32(body[16:])),
				time:      time.Unix(0, int64(little.Uint32(body[4:]))<<32|int64(little.Uint32(body[8:]))),
				direction: direction(number(options[epbFlags]) & 3),
				gap:       number(options[epbDrops]),
				comment:   string(options[optComment]),
			})
		case statisticsBlock:
			options := parseOptions(body[12:])
			file.closed = true
			file.dropped += number(options[isbInterfaceDrops]) + number(options[isbHostDrops])
		}
	}
	return file, content
}

func parseOptions(rest []byte) map[uint16][]byte {
	options := map[uint16][]byte{}
	for len(rest) >= 4 {
		length := int(little.Uint16(rest[2:]))
		options[little.Uint16(rest)] = rest[4:][:length]
		rest = rest[4+padded(length):]
	}
	return options
}

func padded(n int) int { return (n + 3) &^ 3 }

// number reads an option of any width, and an absent one as 0.
func number(value []byte) int {
	var wide [8]byte
	copy(wide[:], value)
	return int(little.Uint64(wide[:]))
}

// framesGoing returns what matched in one direction, leaving out frames that were added as context.
func framesGoing(d direction, records []record) (frames [][]byte) {
	for _, r := range records {
		if r.direction == d && !strings.HasPrefix(r.comment, "context") {
			frames = append(frames, r.data)
		}
	}
	return frames
}

func wantFrames(t *testing.T, got, want [][]byte) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("got %d frames, want %d", len(got), len(want))
	}
	for i := range min(len(got), len(want)) {
		if !bytes.Equal(got[i], want[i]) {
			t.Errorf("frame %d differs:\n got %d bytes: %.96x\nwant %d bytes: %.96x", i+1, len(got[i]), got[i], len(want[i]), want[i])
			return
		}
	}
}

// wantTimes checks that the records are in time order, and between start and now.
func wantTimes(t *testing.T, records []record, start time.Time) {
	t.Helper()
	const slack = 50 * time.Millisecond // for the step from the kernel's clock to the wall's
	earliest, latest := start.Add(-slack), time.Now().Add(slack)
	for i, r := range records {
		if r.time.Before(earliest) || r.time.After(latest) {
			t.Fatalf("frame %d has the time %v, want %v to %v", i+1, r.time, earliest, latest)
		}
		earliest = r.time
	}
}
