package offload

import (
	"encoding/hex"
	"errors"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestDeviceClock(t *testing.T) {
	for name, c := range map[string]struct {
		kHz, mask, start uint64
		ppm              float64
	}{
		"63 bits":      {156250, 1<<63 - 1, 1 << 62, 0},
		"64 bits wrap": {1000000, math.MaxUint64, math.MaxUint64 - 2e9, 80},
		"48 bits wrap": {427000, 1<<48 - 1, 1<<48 - 1e9, -100},
		"32 bits wrap": {1000000, 1<<32 - 1, 0, 500},
		"fast slew":    {78125, 1<<63 - 1, 0, 80000},
	} {
		t.Run(name, func(t *testing.T) {
			ticksAt := func(at int64) uint64 {
				return (c.start + uint64(float64(at)*float64(c.kHz)/1e6*(1+c.ppm/1e6))) & c.mask
			}
			now, reads := int64(time.Second), 0
			read := func() (uint64, error) {
				// Every third reading is preempted.
				if reads++; reads%3 == 0 {
					now += int64(time.Millisecond)
				}
				now += 1000
				return ticksAt(now - 500), nil
			}
			clock := newDeviceClock(c.kHz, c.mask)
			for round := range 40 {
				if err := clock.calibrate(read, func() int64 { return now }); err != nil {
					t.Fatal(err)
				}
				for _, at := range []int64{now - int64(time.Second), now, now + calibrationInterval} {
					// The first round cannot know the drift.
					if off := clock.convert(ticksAt(at)) - at; (round > 0 || c.ppm == 0) && max(off, -off) > 100 {
						t.Fatalf("round %d: %d ns from the calibration, off by %d ns", round, at-now, off)
					}
				}
				now += calibrationInterval
			}
		})
	}
}

func TestDeviceClockKeepsItsRateAcrossAReset(t *testing.T) {
	clock := newDeviceClock(1e6, math.MaxUint64)
	for i, ticks := range []uint64{5e12, 1000} {
		if err := clock.calibrate(func() (uint64, error) { return ticks, nil }, func() int64 { return int64(i) * 1e9 }); err != nil {
			t.Fatal(err)
		}
	}
	if got := clock.convert(1500); got != 1e9+500 {
		t.Errorf("got %d, want 1000000500", got)
	}
}

func TestBacklog(t *testing.T) {
	for name, c := range map[string]struct {
		polls []int // of at most 4
		full  bool
	}{
		"one short of full":          {[]int{4, 4, 4, 3, 0}, false},
		"full":                       {[]int{4, 4, 4, 4}, true},
		"full while a batch is held": {[]int{3, 4, 4, 4, 1}, true},
		"keeping up":                 {[]int{4, 4, 1, 4, 4, 2, 4, 4, 0}, false},
	} {
		b, got := backlog{slots: 16, room: 16}, false
		for _, n := range c.polls {
			_, full := b.took(n, n < 4, time.Time{})
			got = got || full
		}
		if got != c.full {
			t.Errorf("%s: full is %v", name, got)
		}
	}
}

type fakeCounters struct {
	value  uint64
	err    error
	closed bool
}

func (f *fakeCounters) Read(string) (uint64, error) { return f.value, f.err }

func (f *fakeCounters) Close() error {
	f.closed = true
	return nil
}

func TestLossRecord(t *testing.T) {
	var loss lossRecord
	counters := &fakeCounters{value: math.MaxUint32 - 2}
	loss.attach(counters)
	loss.took(1, 0)
	loss.refresh()
	if gaps := loss.takeGaps(nil); len(gaps) > 0 || loss.missed() != packet.Exactly(0) {
		t.Fatalf("at rest: gaps %v, missed %v", gaps, loss.missed())
	}

	counters.value, counters.err = 1, errors.New("busy")
	loss.took(1, 0)
	loss.refresh()
	lost := time.Now().UnixNano()
	counters.value, counters.err = 4, nil
	loss.suspect(lost, lost)
	loss.took(1, 0)
	loss.refresh()
	gaps := loss.takeGaps(nil)
	if len(gaps) != 1 || gaps[0].Frames != packet.Exactly(7) || gaps[0].From > lost || gaps[0].To < lost {
		t.Fatalf("across the wrap: %+v, want one gap of 7 frames around %d", gaps, lost)
	}

	loss.add(packet.Gap{Frames: packet.Exactly(1), Reason: frameTooLarge})
	counters.value = 6
	loss.detach()
	if loss.missed() != packet.Exactly(10) || !counters.closed {
		t.Errorf("missed %v, want 10; closed %v", loss.missed(), counters.closed)
	}

	counters = &fakeCounters{}
	loss.attach(counters)
	counters.err = errors.New("gone")
	loss.detach()
	if loss.missed().Known {
		t.Errorf("missed %v without a last reading", loss.missed())
	}
}

func TestDirection(t *testing.T) {
	gid := func(text string) roce.GID { return netip.MustParseAddr(text).As16() }
	ourMAC, otherMAC, groupMAC := [6]byte{2, 0, 0, 0, 0, 1}, [6]byte{2, 0, 0, 0, 0, 2}, [6]byte{1, 0, 0x5e}
	ours, other := gid("192.0.2.1"), gid("192.0.2.2")
	own := portAddresses{macs: [][6]byte{ourMAC}, gids: map[roce.GID]bool{ours: true}, lid: 0x10}
	for i, c := range []struct {
		frame roce.Builder
		want  packet.Direction
	}{
		{roce.Builder{SrcMAC: ourMAC, DstMAC: groupMAC}, packet.DirectionOut},
		{roce.Builder{SrcMAC: otherMAC, DstMAC: ourMAC}, packet.DirectionIn},
		{roce.Builder{SrcMAC: otherMAC, DstMAC: groupMAC}, packet.DirectionIn},
		{roce.Builder{Src: ours, Dst: other, VLANs: []uint16{7}}, packet.DirectionOut},
		{roce.Builder{Src: other, Dst: ours}, packet.DirectionIn},
		{roce.Builder{Src: other, Dst: other}, packet.DirectionUnknown},
	} {
		if got := own.ethernetDirection(c.frame.Append(nil)); got != c.want {
			t.Errorf("Ethernet case %d: %v, want %v", i, got, c.want)
		}
	}
	for lrh, want := range map[string]packet.Direction{
		"0002002000080013": packet.DirectionOut,
		"0002001100080020": packet.DirectionIn,
		"0002c00100080020": packet.DirectionIn,
		"0002001400080020": packet.DirectionUnknown,
		"f002ffff0008ffff": packet.DirectionUnknown,
		"0002":             packet.DirectionUnknown,
	} {
		frame, _ := hex.DecodeString(lrh)
		if got := own.infiniBandDirection(frame, 2); got != want {
			t.Errorf("LRH %s: %v, want %v", lrh, got, want)
		}
	}
}

func TestERFHeader(t *testing.T) {
	record := make([]byte, 16+30)
	putERFHeader(record, len(record), 0x01020304*1e9+750e6)
	if got, want := hex.EncodeToString(record[:16]), "000000c004030201"+"1504"+"002e"+"0000"+"001e"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAFullQueueStillHoldsOldFrames(t *testing.T) {
	start := time.Unix(100, 0)
	b := backlog{slots: 16, room: 16, since: start, emptied: start}
	for second := range 10 {
		b.took(8, false, start.Add(time.Duration(second)*time.Second))
	}
	if !b.emptied.Equal(start) || b.since.Equal(start) {
		t.Errorf("after polls that never emptied the queue: %+v", b)
	}
}
