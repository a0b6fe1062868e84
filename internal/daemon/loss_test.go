package daemon

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// ringModel counts drops as the BPF programs do, and feeds a tap in an order that a test chooses.
type ringModel struct {
	t        *testing.T
	tap      *tap
	selected []source.Selection
	// sent has every frame that was selected. Its PSN is its index.
	sent, queued []packet.Frame
	// untold has each interface's drops since its last frame, and dropped each filter's in all.
	untold  []uint32
	dropped [packet.MaxFilters]uint64
}

const modelRoom = 8

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRingModel(t *testing.T, interfaces int, filters ...string) *ringModel {
	m := &ringModel{t: t, untold: make([]uint32, interfaces)}
	m.tap = &tap{
		shared: &shared{log: slog.New(slog.DiscardHandler)}, loopState: loopState{locator: new(source.Locator), supervisor: source.NewSupervisor(nil)},
		drops: func() [packet.MaxFilters]uint64 { return m.dropped }, handshakes: new(handshake.Archive),
	}
	for slot, text := range filters {
		f, err := filter.Parse(text)
		must(t, err)
		p, err := newRail(m.tap, assignment{Policy: config.Policy{Filter: f, Recorder: &config.Recorder{Memory: 2 << 20}}, policy: newPolicy(m.tap.shared, "")})
		must(t, err)
		t.Cleanup(p.recorder.Close)
		m.tap.slots[slot], m.selected = p, append(m.selected, p.selection())
	}
	m.tap.installed = m.selected
	m.tap.beginSource(slices.Repeat([]packet.Interface{{Link: packet.LinkEthernet}}, interfaces))
	return m
}

// send sends frames to QPs 2 and 3 in turn.
func (m *ringModel) send(iface, count int) {
	for i := range count {
		time.Sleep(10 * time.Microsecond)
		b := roce.Builder{Version: roce.V1, Opcode: roce.OpSendOnly, QPN: uint32(2 + i%2), PSN: uint32(len(m.sent))}
		f := packet.Frame{Data: b.Append(nil), Time: time.Now().UnixNano(), Interface: uint16(iface)}
		f.Length = uint32(len(f.Data))
		var p roce.Packet
		p.Parse(f.Data)
		full := len(m.queued) == modelRoom
		for slot, s := range m.selected {
			if s.Filter.Match(&p) {
				if f.Filters |= 1 << slot; full {
					m.dropped[slot]++
				}
			}
		}
		if f.Filters == 0 {
			continue
		}
		if m.sent = append(m.sent, f); full {
			m.untold[iface]++
			continue
		}
		f.Dropped, m.untold[iface] = m.untold[iface], 0
		m.queued = append(m.queued, f)
	}
	time.Sleep(10 * time.Microsecond)
}

// read hands the tap a batch of at most that many frames, after a wait if there is none.
func (m *ringModel) read(most int) {
	n := min(most, len(m.queued))
	batch := packet.Batch{Frames: m.queued[:n], Horizon: time.Now().UnixNano()}
	if m.queued = m.queued[n:]; n == 0 {
		time.Sleep(packet.MaxWait)
	}
	must(m.t, m.tap.Consume(&batch))
}

func (m *ringModel) awaitQuiet() {
	for range 10 {
		m.read(modelRoom)
	}
}

// choose selects the frames of the slots with a bit set. The reader and the sender go on meanwhile.
func (m *ringModel) choose(slots int, meanwhile func()) {
	var selections []source.Selection
	for slot, p := range m.tap.rails() {
		if selections = append(selections, source.Selection{}); slots>>slot&1 != 0 {
			selections[slot] = p.selection()
		}
	}
	m.tap.countDrops()
	must(m.t, m.tap.reselect(selections, func([]source.Selection) error {
		meanwhile()
		m.selected = selections
		meanwhile()
		return nil
	}))
	m.tap.markActive("", time.Now())
}

// recorded returns each recorded frame's drop count by its PSN, and the gaps for drops.
func (m *ringModel) recorded(p *rail) (droppedBefore map[int]int, gaps []packet.Gap) {
	snapshot := p.recorder.Snapshot(0)
	defer snapshot.Close()
	snapshot.End()
	droppedBefore = map[int]int{}
	for batch, parsed := new(packet.Batch), new(roce.Packet); ; {
		err := snapshot.Read(batch)
		if errors.Is(err, io.EOF) {
			return droppedBefore, slices.DeleteFunc(gaps, func(gap packet.Gap) bool { return !gap.Dropped })
		}
		must(m.t, err)
		for _, f := range batch.Frames {
			parsed.Parse(f.Data)
			droppedBefore[int(parsed.PSN)] = int(f.Dropped)
		}
		gaps = append(gaps, batch.Gaps...)
	}
}

// check wants each drop counted once, inside a gap or by the next frame of its interface. It returns how many are in gaps.
func (m *ringModel) check(slot int) (inGaps int) {
	m.tap.countDrops()
	m.awaitQuiet()
	droppedBefore, gaps := m.recorded(m.tap.slots[slot])
	for _, gap := range gaps {
		inGaps += int(gap.Frames.N)
	}
	total := inGaps
	missing, unmarked := make([]int, len(m.untold)), make([]int, len(m.untold))
	for n, f := range m.sent {
		i := f.Interface
		if dropped, found := droppedBefore[n]; found {
			if dropped < unmarked[i] || dropped > missing[i] {
				m.t.Fatalf("slot %d: frame %d has a drop count of %d, after %d missing frames of which %d are in no gap", slot, n, dropped, missing[i], unmarked[i])
			}
			total, missing[i], unmarked[i] = total+dropped, 0, 0
		} else if f.Filters>>slot&1 != 0 {
			if missing[i]++; !slices.ContainsFunc(gaps, func(gap packet.Gap) bool { return gap.Interface == i && gap.From <= f.Time && f.Time <= gap.To }) {
				unmarked[i]++
			}
		}
	}
	if slices.Max(unmarked) > 0 || total != int(m.dropped[slot]) {
		m.t.Fatalf("slot %d: %d of %d drops are on the record, and %v after the last frames are in no gap", slot, total, m.dropped[slot], unmarked)
	}
	return inGaps
}

func TestEveryDropIsOnTheRecordOnceAndInItsPlace(t *testing.T) {
	for seed := range uint64(600) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rand.New(rand.NewPCG(seed, 0))
				interfaces := 1 + int(seed%3/2)
				m := newRingModel(t, interfaces, "qpn 2", "qpn 3", "")
				work := func() {
					switch r.IntN(9) {
					case 0, 1, 2:
						m.send(r.IntN(interfaces), r.IntN(3*modelRoom))
					case 3, 4:
						m.read(1 + r.IntN(modelRoom))
					case 5:
						m.awaitQuiet()
					case 6:
						m.tap.countDrops()
					case 7:
						time.Sleep(time.Duration(r.IntN(400)) * time.Millisecond)
					case 8:
						m.tap.slots[r.IntN(3)].recordAllLoss() // as at the end of an incident
					}
				}
				for range 6 {
					m.choose(1+r.IntN(7), work)
					for range r.IntN(25) {
						work()
					}
				}
				for slot := range m.tap.rails() {
					m.check(slot)
				}
			})
		})
	}
}

func TestAFrameCarriesNoMoreDropsThanWereCountedForThePolicy(t *testing.T) {
	var l loss
	l.count(3, 190, 200)
	if got := l.place(&packet.Frame{Dropped: 50}); got != 3 {
		t.Errorf("a frame carries %d, want no more than the 3 that the source counted for the policy", got)
	}
}

func TestOnlyTheDropsBeforeASilenceAreLeftToAGap(t *testing.T) {
	for _, filters := range [][]string{{"qpn 2-3"}, {"", "qpn 2"}} {
		synctest.Test(t, func(t *testing.T) {
			m := newRingModel(t, 1, filters...)
			for range 3 {
				for range 4 {
					m.send(0, modelRoom+5)
					m.read(modelRoom)
				}
				m.awaitQuiet()
			}
			if got := m.check(0); got != 3*5 {
				t.Errorf("%q: %d drops are in gaps, want the last 5 before each of 3 silences", filters, got)
			}
		})
	}
}

// overflow has an AF_XDP socket drop frames for a moment, of which some are the first slot's, and returns its gap.
func (m *ringModel) overflow(all, own uint64) packet.Gap {
	from := time.Now().UnixNano()
	time.Sleep(100 * time.Millisecond)
	m.dropped[0] += own
	return packet.Gap{From: from, To: time.Now().UnixNano(), Frames: packet.Exactly(all), Dropped: true}
}

func (m *ringModel) tell(gap packet.Gap) {
	must(m.t, m.tap.Consume(&packet.Batch{Gaps: []packet.Gap{gap}, Horizon: time.Now().UnixNano()}))
}

// wantCountIn wants that many of the first slot's drops in gaps that overlap this one, and begin no earlier than from.
func (m *ringModel) wantCountIn(lost packet.Gap, from int64, want uint64) {
	m.t.Helper()
	m.awaitQuiet()
	_, gaps := m.recorded(m.tap.slots[0])
	var got uint64
	for _, gap := range gaps {
		if from <= gap.From && gap.From < lost.To && lost.From < gap.To {
			got += gap.Frames.N
		}
	}
	if got != want {
		m.t.Errorf("%d drops are around %+v, want %d: %+v", got, lost, want, gaps)
	}
}

func TestASocketsCountIsNotTakenForThatOfOneOfItsFilters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRingModel(t, 1, "qpn 2", "")
		first := m.overflow(300, 100)
		m.tell(first)
		m.tell(m.overflow(90, 0))
		m.wantCountIn(first, first.From, 100)
	})
}

func TestDropsAreNotDatedByALongPastGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRingModel(t, 1, "qpn 2", "")
		m.tell(m.overflow(30, 10))
		m.awaitQuiet()
		time.Sleep(time.Hour)
		m.send(0, 2)
		m.read(2)
		second := m.overflow(1500, 500)
		m.awaitQuiet() // The count comes long before the gap.
		m.tell(second)
		m.wantCountIn(second, second.From-int64(time.Second), 500)
	})
}
