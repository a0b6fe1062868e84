package ring

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

// model is a ring in plain memory, written as the kernel writes one. The real
// thing is tested with package loader; this reaches what 2 CPUs rarely do.
type model struct{ *ringbuf }

const (
	modelSize  = 4096
	recordSize = 48
)

func newModel(size uint64) model {
	return model{&ringbuf{consumer: new(atomic.Uint64), producer: new(atomic.Uint64), data: make([]byte, 2*size), mask: size - 1}}
}

// write stores a record whose data is its time, unless the ring is full.
func (m model) write(time int64, drops uint32) bool {
	at := m.producer.Load()
	if at+recordSize-m.consumer.Load() > m.mask+1 {
		return false
	}
	slot := m.data[at&m.mask:]
	binary.NativeEndian.PutUint32(slot, recordSize-8)
	*(*record)(unsafe.Pointer(&slot[8])) = record{time: time, captured: 8, dropTotal: drops, dataOffset: 32}
	binary.NativeEndian.PutUint64(slot[40:], uint64(time))
	m.producer.Add(recordSize)
	return true
}

func TestRecordsOutOfOrderAreSortedAndKeptUntilTaken(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	m := newModel(modelSize)
	var now, last int64
	taken := 0
	for range 2000 {
		// Filling the ring to the brim overwrites whatever was released too early.
		for m.write(now+r.Int64N(50), 0) {
			now += 10
		}
		m.scan()
		for range r.IntN(30) {
			if next, ok := m.headTime(); !ok || next >= now {
				break
			}
			want, _ := m.headTime()
			rec, data := m.take()
			if rec.time != want || int64(binary.NativeEndian.Uint64(data)) != want || want < last {
				t.Fatalf("after time %d, the record of time %d holds %d", last, want, rec.time)
			}
			last = want
			taken++
		}
		m.release()
	}
	if taken < 20_000 {
		t.Errorf("only %d records were taken: the ring is not being released", taken)
	}
}

func modelReader(cpus int) (*Reader, []model) {
	reader := &Reader{clock: newClock(), dropTotals: make([]uint32, 1)}
	reader.Finish()
	models := make([]model, cpus)
	for i := range models {
		models[i] = newModel(modelSize)
		reader.rings = append(reader.rings, models[i].ringbuf)
	}
	return reader, models
}

func TestMergesManyCPUsInTimeOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	reader, models := modelReader(128)
	const frames = 5000
	// The total starts just short of wrapping, and 3 frames go missing before every 100th.
	reader.dropTotals[0] = 1<<32 - 20
	for i := range int64(frames) {
		if !models[r.IntN(len(models))].write(i, reader.dropTotals[0]+uint32(i/100*3)) {
			t.Fatal("a ring is full")
		}
	}
	var batch packet.Batch
	var next uint64
	for reader.Read(&batch) == nil {
		for _, f := range batch.Frames {
			var gap uint32
			if next > 0 && next%100 == 0 {
				gap = 3
			}
			if got := binary.NativeEndian.Uint64(f.Data); got != next || f.Dropped != gap {
				t.Fatalf("got frame %d after a gap of %d, want %d after %d", got, f.Dropped, next, gap)
			}
			next++
		}
	}
	if next != frames {
		t.Errorf("got %d frames, want %d", next, frames)
	}
}

func TestLanesThatAreReadInStepsStayInTimeOrder(t *testing.T) {
	// At the short interval, a step covers less time than a stamp may lead by.
	for _, interval := range []int64{20, 5000} {
		r := rand.New(rand.NewPCG(3, 3))
		reader, models := modelReader(0)
		for i := range 3 {
			models = append(models, newModel(32*laneStep))
			models[i].isLane = i > 0
			reader.rings = append(reader.rings, models[i].ringbuf)
		}
		var want []int64
		for i := range int64(80_000) {
			stamp := stampLead + i*interval
			if r.IntN(200) == 0 { // by a NIC
				stamp -= r.Int64N(stampLead)
			}
			if !models[min(r.IntN(8), 2)].write(stamp, 0) {
				t.Fatal("a ring is full")
			}
			want = append(want, stamp)
		}
		slices.Sort(want)
		var got []int64
		for batch := new(packet.Batch); reader.Read(batch) == nil; {
			if len(batch.Frames) == 0 {
				t.Fatalf("an empty batch, with %d frames waiting", len(want)-len(got))
			}
			for _, f := range batch.Frames {
				got = append(got, int64(binary.NativeEndian.Uint64(f.Data)))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d ns apart: got %d of %d frames, in order: %v", interval, len(got), len(want), slices.IsSorted(got))
		}
	}
}

func TestReadDoesNotAllocate(t *testing.T) {
	reader, models := modelReader(4)
	var batch packet.Batch
	var now int64
	allocations := testing.AllocsPerRun(20, func() {
		for range 40 {
			now++
			models[now%4].write(now, 0)
		}
		reader.lastRound = false
		if err := reader.Read(&batch); err != nil || len(batch.Frames) != 40 {
			t.Fatalf("got %d frames and %v", len(batch.Frames), err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations a batch", allocations)
	}
}

func TestClockGivesTheKernelsStampItsWallTime(t *testing.T) {
	c := newClock()
	var stamp unix.Timespec
	before := time.Now()
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &stamp); err != nil {
		t.Fatal(err)
	}
	if now := c.sync(); now < stamp.Nano()-stampLead {
		t.Errorf("the clock says %d after the kernel said %d", now, stamp.Nano())
	}
	got := time.Unix(0, c.stamp(stamp.Nano()))
	if got.Before(before.Add(-time.Millisecond)) || got.After(time.Now().Add(time.Millisecond)) {
		t.Errorf("the clock says %v at %v", got, before)
	}
}
