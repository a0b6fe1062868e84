package peer

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/roce"
)

func newStore(t *testing.T) *spill.Store {
	t.Helper()
	store, err := spill.NewStore(spill.MinSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func arrayOf[T any](store *spill.Store, values ...T) *spill.Array[T] {
	a := spill.NewArray[T](store, 0)
	for _, v := range values {
		a.Append(v)
	}
	return a
}

func writeEnds(t *testing.T, config rcsim.Config, extension string) (a, b string) {
	t.Helper()
	dir := t.TempDir()
	a, b = filepath.Join(dir, "a"+extension), filepath.Join(dir, "b"+extension)
	for side, path := range []string{a, b} {
		if _, err := rcsim.WriteView(path, config, rcsim.Side(side)); err != nil {
			t.Fatal(err)
		}
	}
	return a, b
}

// crowding has runs whose frames take several times the least memory.
var crowding = map[string]struct {
	config    rcsim.Config
	extension string
}{
	"many connections": {rcsim.Config{Connections: 100, Hosts: 3, Messages: 40, CM: true, Loss: [2]float64{1e-3, 1e-3}, Marked: true}, ".pcapng"},
	"one connection":   {rcsim.Config{Messages: 4000, Wrap: true, Loss: [2]float64{1e-3, 1e-3}, CaptureLoss: [2]float64{0.01, 0.01}, Marked: true}, ".pcapng"},
	// Without IPv4 ids the copies of a frame are identical, and without a drop count each loss must show harm.
	"retry storm": {rcsim.Config{Messages: 1200, IPv6: true, Depth: 8, Retries: 100, Loss: [2]float64{0.1, 0.05}}, ".pcap"},
}

func TestLittleMemoryGivesTheSameResult(t *testing.T) {
	for name, run := range crowding {
		run.config.Headers, run.config.ClockOffset = true, year
		a, b := writeEnds(t, run.config, run.extension)
		want, got := compareFilesWithin(t, frameMemory, a, b), compareFilesWithin(t, spill.MinSize, a, b)
		if len(want.Lost) == 0 || !slices.Equal(got.Lost, want.Lost) || printed(t, got) != printed(t, want) || got.RoundTrip != want.RoundTrip {
			t.Errorf("%s: got %swant %s", name, printed(t, got), printed(t, want))
		}
		for _, l := range want.Lost {
			if culprit, found := got.Culprit(flow.Key{Route: flow.Route{Src: l.Src, Dst: l.Dst}, QPN: l.QPN}, l.PSN); !l.Answer && (!found || culprit.PSN != l.PSN) {
				t.Fatalf("%s: the culprit for %+v is %+v", name, l, culprit)
			}
		}
	}
}

// allocatedBy returns the bytes that a function takes from the heap, apart from the buffers for reading files.
func allocatedBy(t *testing.T, run func()) int {
	t.Helper()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	// Those come from a pool, which may drop some.
	readers := make([]*recordings.Selected, 32)
	for i := range readers {
		readers[i] = open(t, recorded("01-rc-send"))
	}
	for _, reader := range readers {
		_ = reader.Close()
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func open(t *testing.T, path string) *recordings.Selected {
	t.Helper()
	reader, err := whole(path).Open()
	if err != nil {
		t.Fatal(err)
	}
	return reader
}

// track only follows the connections of files. The tracker has limits of its own, but makes garbage at each loss.
func track(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		tracker, err := flow.NewTracker(conn.FileLimits, flow.Hooks{})
		if err != nil {
			t.Fatal(err)
		}
		reader := open(t, path)
		var p roce.Packet
		for r, err := reader.Next(); err == nil && r.Parse(&p); r, err = reader.Next() {
			tracker.Add(r.TrackerInput(), &p)
		}
		tracker.Release()
		_ = reader.Close()
	}
}

// The store's memory is fixed, and all else is on the heap, where no peak can exceed the sum of what was allocated.
func TestMemoryDoesNotGrowWithTheFrames(t *testing.T) {
	for name, run := range crowding {
		var allocated, frames [2]int
		for i := range allocated {
			run.config.Headers, run.config.Messages = true, run.config.Messages*(1+4*i)
			a, b := writeEnds(t, run.config, run.extension)
			var c *Comparison
			allocated[i] = allocatedBy(t, func() { c = compareFilesWithin(t, spill.MinSize, a, b) }) - allocatedBy(t, func() { track(t, a, b) })
			// The list of lost frames ends at MaxLost.
			allocated[i], frames[i] = allocated[i]-cap(c.Lost)*int(unsafe.Sizeof(Lost{})), c.Matched
		}
		// Keeping track of the pages takes a little. An index at each end would take 8 bytes.
		perFrame := float64(allocated[1]-allocated[0]) / float64(frames[1]-frames[0])
		if t.Logf("%s: %.1f bytes a frame, from %d to %d frames", name, perFrame, frames[0], frames[1]); perFrame > 4 {
			t.Fail()
		}
	}
}

func TestTemporaryFileIsOnlyForWhatDoesNotFit(t *testing.T) {
	run := crowding["one connection"]
	run.config.Headers = true
	a, b := writeEnds(t, run.config, run.extension)
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	compareFilesWithin(t, spill.MinSize, a, b)
	if left, err := os.ReadDir(folder); err != nil || len(left) > 0 {
		t.Errorf("the folder has %v (%v)", left, err)
	}

	absent := filepath.Join(folder, "absent")
	t.Setenv("TMPDIR", absent)
	compareFiles(t, a, b)
	if _, err := compareWithin(spill.MinSize, whole(a), whole(b)); err == nil || !strings.Contains(err.Error(), absent) || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("without a folder: %v", err)
	}
}

func TestMedianIsTheMiddleValue(t *testing.T) {
	store, r := newStore(t), rand.New(rand.NewPCG(1, 1))
	for bits := range 63 {
		values := make([]int64, 1+r.IntN(50))
		for i := range values {
			values[i] = r.Int64N(1 << bits)
		}
		got := median(arrayOf(store, values...))
		if slices.Sort(values); got != values[len(values)/2] {
			t.Errorf("%d is not the median of %v", got, values)
		}
	}
}
