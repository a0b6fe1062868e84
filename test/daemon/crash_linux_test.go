package daemon

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSIGKILLLosesNoFrameThatWasInAFile(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - name: all
    interface: near
    snap: full
    buffer: 4MiB
    record: {rotate_size: 256KiB, compress: zstd}
    recorder: {memory: 4MiB, before: 1s, after: 10ms}
    triggers: [{frame: rnr}]`)
	w.load(2048)
	random := rand.New(rand.NewPCG(5, 100))
	onDisk, read := map[int]string{}, map[string]bool{}
	var startup time.Duration
	unfinished := 0
	for round := range 100 {
		began := time.Now()
		d.start()
		if round%4 == 3 { // while it starts, and so while it mends the last crash
			time.Sleep(time.Duration(random.Int64N(int64(startup))))
		} else {
			d.ready(1)
			startup = time.Since(began)
			time.Sleep(time.Duration(random.IntN(120)) * time.Millisecond)
			w.send(answer(0x200, round, rnrNAK))
			time.Sleep(time.Duration(random.IntN(120)) * time.Millisecond)
		}
		if d.Exited() {
			t.Fatalf("round %d: rocecap ended by itself: %v", round, d.Cmd.ProcessState)
		}
		d.Kill()

		for _, path := range d.routine("all") {
			if !read[path] {
				read[path] = true
				for _, psn := range psnsTo(mainQP, framesOf(t, path)) {
					onDisk[psn] = path
				}
			}
		}
		for _, path := range d.glob("all/.*") {
			if strings.Contains(filepath.Base(path), ".pcapng") && !strings.Contains(filepath.Base(path), ".zst") {
				frames, _ := wholeFrames(content(t, path)) // it may end anywhere
				for _, psn := range psnsTo(mainQP, frames) {
					onDisk[psn] = path
				}
				unfinished += min(len(frames), 1)
			}
		}
		for _, i := range d.incidents("all") {
			if !read[i.capture] {
				read[i.capture] = true
				framesOf(t, i.capture)
			}
		}
	}
	d.start().ready(1).stop()

	frames := 0
	var psns []int
	for _, path := range d.routine("all") {
		inFile := framesOf(t, path)
		frames, psns = frames+len(inFile), append(psns, psnsTo(mainQP, inFile)...)
	}
	slices.Sort(psns)
	for psn, path := range onDisk {
		if _, kept := slices.BinarySearch(psns, psn); !kept {
			t.Fatalf("PSN %d was in %s, and is gone", psn, path)
		}
	}
	if distinct := len(slices.Compact(slices.Clone(psns))); distinct != len(psns) {
		t.Errorf("%d frames are on disk twice", len(psns)-distinct)
	}
	if left := append(d.glob("all/.*"), d.glob("all/incidents/.*")...); len(left) > 0 {
		t.Errorf("a clean run left %q", left)
	}
	incidents := d.published("all/incidents/*.pcapng")
	for path := range read {
		if strings.Contains(path, "/incidents/") && !slices.Contains(incidents, path) {
			t.Errorf("%s is gone", path)
		}
	}
	if unfinished == 0 || len(incidents) == 0 {
		t.Errorf("the kills left %d unfinished files and %d incidents, which proves too little", unfinished, len(incidents))
	}
	wantWiresharkOpens(t, append(d.routine("all"), incidents...), frames+len(framesOf(t, incidents...)))
	t.Logf("%d frames in %d files, %d incidents, %d unfinished files", frames, len(d.routine("all")), len(incidents), unfinished)
}
