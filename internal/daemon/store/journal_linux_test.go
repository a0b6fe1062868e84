package store

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

func goneQPs(first, count int) []packet.QP {
	qps := make([]packet.QP, count)
	for i := range qps {
		now := time.Now().UTC()
		qps[i] = packet.QP{Device: "mlx5_0", Port: 1, LQPN: uint32(first + i), Created: now, Destroyed: now, Owner: packet.Owner{PID: 7, Command: "train"}}
	}
	return qps
}

func readGone(t *testing.T, dir string) (lqpns map[int]bool, notes string) {
	t.Helper()
	past := qp.Past{Since: epoch}
	lines := must(ReadJournal(dir, &past))
	_, ended := past.QPs()
	lqpns = map[int]bool{}
	for _, q := range ended {
		lqpns[int(q.LQPN)] = true
	}
	return lqpns, strings.Join(lines, "\n")
}

func TestTheJournalKeepsItsNewestWithinItsShare(t *testing.T) {
	const budget, total = 1000 * kib, 20_000
	dir := t.TempDir()
	s := open(t, dir, budget)
	journal := s.Journal()
	for first := 0; first < total; first += 200 {
		if lost, err := journal.Append(goneQPs(first, 200)); lost != 0 {
			t.Fatal(err)
		}
	}
	var size int64
	for _, path := range must(journalPaths(dir)) {
		size += sizeOf(path)
	}
	if size > budget/journalShare || size < budget/journalShare/2 || s.Usage().Bytes < size/2 {
		t.Errorf("it takes %d bytes, and the store counts %d", size, s.Usage().Bytes)
	}
	if kept, notes := readGone(t, dir); !kept[total-1] || kept[0] || !kept[total-len(kept)] || !strings.Contains(notes, "begins at") {
		t.Errorf("%d QPs are left, with the notes %q", len(kept), notes)
	}
}

func TestATornJournalLosesOnlyItsEnd(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	journal := s.Journal()
	must(journal.Append(goneQPs(10, 1)))
	must(journal.Append(goneQPs(11, 1)))
	check(t, os.Truncate(journal.path, journal.size-5))
	must(s.Journal().Append(goneQPs(12, 1)))
	if kept, notes := readGone(t, dir); !kept[10] || !kept[12] || !strings.Contains(notes, "cannot be read to its end") {
		t.Errorf("%v, with the notes %q", kept, notes)
	}
}

func TestAJournalWithoutRoomCountsWhatItLoses(t *testing.T) {
	if lost, err := open(t, t.TempDir(), 2*kib).Journal().Append(goneQPs(10, 600)); lost != 600 || err == nil {
		t.Errorf("%d lost: %v", lost, err)
	}
}

func TestAnEarlyFileGivesTheSettingsOfSurvivors(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1000*kib)
	gone := goneQPs(10, 1)[0]
	living, survivor, listed := gone, gone, packet.QP{Device: gone.Device, Port: 1, LQPN: 11, Owner: gone.Owner}
	living.Destroyed = time.Time{}
	survivor.LQPN, survivor.MTU, survivor.Destroyed = 11, 4096, time.Time{}
	must(s.Journal().Append([]packet.QP{living, survivor, gone}))
	if err := os.Rename(must(journalPaths(dir))[0], s.StatePath(journalPrefix+time.Unix(1, 0).UTC().Format(timeLayout)+journalExt)); err != nil {
		t.Fatal(err)
	}
	must(s.Journal().Append([]packet.QP{listed}))
	past := qp.Past{Since: time.Now().Add(time.Minute)}
	notes := must(ReadJournal(dir, &past))
	if open, ended := past.QPs(); len(open) != 1 || open[0].MTU != 4096 || len(ended)+len(notes) != 0 {
		t.Errorf("open %+v, ended %+v, notes %q", open, ended, notes)
	}
}
