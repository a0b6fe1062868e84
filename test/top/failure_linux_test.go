package top

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/roce"
)

func (w *wire) connect(qpn uint32) *conversation {
	c := &conversation{wire: w, addresses: [2]string{"192.0.2.1", "192.0.2.2"}, qpns: [2]uint32{qpn, qpn + 0x10}, psn: qpn << 12}
	return c.write(5)
}

// stall sends a request as often as a QP would, with no answer.
func (c *conversation) stall() *conversation {
	for range 8 {
		c.request(roce.OpWriteOnly)
		time.Sleep(10 * time.Millisecond)
	}
	return c
}

func (c *conversation) refuse() *conversation {
	c.request(roce.OpWriteOnly)
	c.answer(roce.NAKRemoteAccess)
	return c
}

func TestEnterOpensAConnection(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	term := openUnder(t, w.Start, []string{"NO_COLOR=1", "TZ=Asia/Tokyo"}, "-i", netlab.Near, "--sort", "address")
	term.shows(`\Arocecap top  \d\d:\d\d:\d\d JST`, `No connection has had a frame`)
	healthy, _ := w.sendTraffic()
	term.shows(`^ >- .* write\n.* 0x11 <->`, `1-2 of 2`)
	term.press("Enter").shows(`^RC connection on near, paired by psn`, `^Address, QPN +192.0.2.1 0x11 +192.0.2.2 0x21$`,
		`^No findings in its 100 frames since \S+ JST\.$`, `^Writes +50 +0$`)
	healthy.write(3)
	term.shows(`^Writes +53`, `^No findings in its 106 frames`)

	term.press("Escape").shows(`1-2 of 2`)
	term.press("Down").shows(`^[ !]>- .* W75 S25$`)
	// The cursor stays with its connection when a failed one goes ahead of it.
	w.connect(0x13).stall()
	term.shows(`^X marks 1 connection that failed lately\.$`, `OPS *\nX - .*\n.* 0x13 <-> 192.0.2.2 0x23 RC stall$`, `^ >- .* W75 S25$`)
	term.press("Enter").shows(`^Address, QPN: `+longLocal+` 0xabcd12$`, `^warning: \[loss\]`, `lines below`)
	term.press("End").shows(`^CNPs +0 +3$`)

	term.press("Escape").shows(`1-3 of 3`)
	term.press("Home", "Enter").shows(`^X Failed at \S+ JST, \S+ ago: a request was sent again`, `^error: \[stall\] `, `sent 8\s+times`, `capture at\s+192.0.2.2`)
	term.tmux("resize-window", "-x", "150", "-y", "40")
	if screen := term.shows(`^Retransmissions +7 +0$`); strings.Contains(screen, "UTC") || strings.Contains(screen, "(frames") {
		t.Errorf("it has UTC, or frames of no file:\n%s", screen)
	}
	term.press("q").isRestored()
}

func TestAFailureHasTheTimeOfItsFrames(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	r := top(t, w.Start, "-i", netlab.Near, "--json", "--interval", "0.5").ready()
	waits, gaveUp := w.connect(0x13), w.connect(0x14)
	var from, to time.Time
	for _, c := range []*conversation{waits, gaveUp} {
		for range 3 {
			from = time.Now()
			c.request(roce.OpSendOnly)
			c.answer(roce.SyndromeRNR)
		}
	}
	to = time.Now()
	waits.write(1)
	awaitMatch(t, r.Stdout, `"kind":"rnr"`)
	samples := r.interrupt().samples()
	for _, c := range samples[len(samples)-1].Connections {
		// The kernel's stamps are converted from another clock.
		if f := c.Failure; (f != nil) != (c.Ends[0].QPN == 0x14) || f != nil && (from.Sub(f.Time) > 20*time.Millisecond || f.Time.Sub(to) > 20*time.Millisecond) {
			t.Errorf("QP %#x has %+v, and the last request was at %v", c.Ends[0].QPN, f, from)
		}
	}
}

func TestFailuresInJSONAndText(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	r := top(t, w.Start, "-i", netlab.Near, "--json", "--interval", "0.1").ready()
	text := top(t, w.Start, "-i", netlab.Near, "--interval", "0.1").ready()
	w.sendTraffic()
	recovers, reused := w.connect(0x13).stall(), w.connect(0x14).refuse()
	w.connect(0x15).stall()
	awaitMatch(t, r.Stdout, `"fatal-nak"`, `("kind":"stall".*){2}`)
	recovers.answer(0)
	recovers.psn++
	recovers.write(5)
	reused.psn += 1 << 22
	reused.write(5)
	awaitMatch(t, r.Stdout, `"failed_unlisted":\[\{`)
	awaitMatch(t, text.Stdout, `^X marks 2 connections`, `^X - .* 0x14 +192.0.2.2 0x24 +RC ended fatal-nak$`)

	samples := r.interrupt().samples()
	last := samples[len(samples)-1]
	var failed []uint32
	for _, c := range last.Connections {
		if c.Failure != nil && c.Failure.Kind == "stall" && !c.Failure.Time.Before(r.startedAt) {
			failed = append(failed, c.Ends[0].QPN)
		} else if c.Failure != nil {
			t.Errorf("QP %#x has %+v", c.Ends[0].QPN, c.Failure)
		}
	}
	if gone := last.Failed; !slices.Equal(failed, []uint32{0x15}) || len(last.Connections) != 5 ||
		len(gone) != 1 || gone[0].Failure.Kind != "fatal-nak" || gone[0].Ends[0].QPN != 0x14 || gone[0].Ends[1].Total.NAKs != 1 || gone[0].Ends[0].Rate != nil {
		t.Errorf("QPs %#x have stalled in %+v", failed, last)
	}
}
