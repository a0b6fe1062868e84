package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

// smallDisk mounts a tmpfs that only this test's goroutine and its child processes see.
func smallDisk(t *testing.T, dir, size string) {
	t.Helper()
	runtime.LockOSThread() // for good: the thread ends with the test, and the namespace with it
	must(t, unix.Unshare(unix.CLONE_NEWNS))
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	must(t, os.MkdirAll(dir, 0o700))
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=700,size="+size))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

// fill takes whatever room is left on the disk.
func fill(t *testing.T, path string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	for block := make([]byte, 1<<16); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	must(t, file.Close())
}

func TestDiskThatFillsAndEmpties(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
min_free: 1MiB
policies:
  - {name: disk, interface: near, snap: full, record: {rotate_size: 1MiB, rotate_every: 1s}}
  - {name: memory, interface: near, recorder: {memory: 32MiB, before: 5m, after: 10ms}}`)
	smallDisk(t, d.directory, "48m")
	d.start().ready(2)

	// The daemon deletes routine files to make room, so each is copied off as soon as it is published.
	copies := t.TempDir()
	save := func() {
		for _, path := range d.routine("disk") {
			copied := filepath.Join(copies, filepath.Base(path))
			if _, err := os.Stat(copied); err == nil {
				continue
			}
			if data, err := os.ReadFile(path); err == nil {
				must(t, os.WriteFile(copied, data, 0o600))
			}
		}
	}
	l := w.load(512)
	filler := filepath.Join(d.directory, "somebody-elses")
	var last policyStatus
	for range 3 {
		last = d.until("disk", "recording", func(p policyStatus) bool { save(); return p.Files > last.Files+1 && p.Error == "" })
		save()
		last = d.until("disk", "counted loss", func(p policyStatus) bool {
			save()
			fill(t, filler)
			return p.Dropped > last.Dropped && p.Error != ""
		})
		must(t, os.Remove(filler))
	}
	d.until("disk", "recording", func(p policyStatus) bool { return p.Files > last.Files+1 && p.Error == "" })
	sent := l.stop()
	last = d.untilMatched("disk", sent)
	wantPSNs(t, "the policy that needs no disk", psnsTo(mainQP, framesOf(t, d.snapshot("memory").capture)), series(0, sent))
	d.stop()
	save()

	files, err := filepath.Glob(filepath.Join(copies, "*"))
	must(t, err)
	psns := psnsTo(mainQP, framesOf(t, files...))
	if !slices.IsSorted(psns) || psns[len(psns)-1] != sent-1 || len(psns) > last.Written || last.Dropped > sent-len(psns) {
		t.Errorf("the files hold %d frames up to PSN %d, of %d sent, and the status is %+v", len(psns), psns[len(psns)-1], sent, last)
	}
	// A file that ended on the full disk may have been deleted before it could be copied, and its count with it.
	if told := droppedIn(t, files); told == 0 || told > last.Dropped {
		t.Errorf("the files tell of %d lost frames, and the status of %d", told, last.Dropped)
	}
	wantWiresharkOpens(t, files, len(psns))
}

func TestPoliciesShareAnAttachment(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - {name: whole, interface: near, filter: qpn 0x100, snap: full, record: {rotate_size: 1MiB}}
  - {name: headers, interface: near, record: {rotate_size: 1MiB}}
  - {name: some, interface: near, filter: qpn 0x200, snap: 100, record: {rotate_size: 1MiB}}`).start().ready(3)
	first, second := requests(0x100, 0, 50, 1000), requests(0x200, 0, 70, 1000)
	w.send(slices.Concat(first, second)...)
	d.untilMatched("headers", 120)
	if programs := w.tcPrograms(); programs != 1 {
		t.Errorf("%d programs are attached at ingress, want 1", programs)
	}
	d.stop()
	for policy, want := range map[string]struct {
		frames [][]byte
		snap   int
	}{"whole": {first, len(first[0])}, "headers": {slices.Concat(first, second), 54}, "some": {second, 100}} {
		got := framesOf(t, d.routine(policy)...)
		if !slices.EqualFunc(got, want.frames, func(got, sent []byte) bool { return bytes.Equal(got, sent[:want.snap]) }) {
			t.Errorf("the %d frames of %s are not the %d sent, cut to %d bytes", len(got), policy, len(want.frames), want.snap)
		}
	}
	if programs := w.tcPrograms(); programs != 0 {
		t.Errorf("%d programs stay attached", programs)
	}
}

func TestRotationByTimeAndCompression(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - {name: sparse, interface: near, record: {rotate_every: 1s, compress: zstd}}
  - {name: brief, interface: near, record: {rotate_every: 1s, keep: 1s}}`).start().ready(2)
	for i := range 2 {
		w.send(request(mainQP, i, 64))
		d.await("a lone frame's compressed file", func() bool { return len(d.published("sparse/*.pcapng.zst")) == i+1 })
	}
	d.until("brief", "two files", func(p policyStatus) bool { return p.Files == 2 })
	d.await("old files to go", func() bool { return len(d.routine("brief")) == 0 })
	d.stop()
	if files := d.glob("sparse/*.pcapng*"); len(files) != 2 {
		t.Errorf("two frames left %q", files)
	}
	wantPSNs(t, "sparse", psnsTo(mainQP, framesOf(t, d.routine("sparse")...)), series(0, 2))
	wantWiresharkOpens(t, d.routine("sparse"), 2)
}

func TestBudgetHoldsAndSparesIncidents(t *testing.T) {
	const budget, rotateSize = 8 << 20, 1 << 20
	w := newWire(t)
	d := w.daemon(`
disk_budget: 8MiB
policies:
  - name: all
    interface: near
    snap: full
    record: {rotate_size: 1MiB}
    recorder: {memory: 4MiB, after: 10ms}`).start().ready(1)
	w.send(request(0x200, 0, 64))
	d.untilMatched("all", 1)
	oldest := d.snapshot("all")
	foreign := filepath.Join(d.directory, "all", "0-my-own.pcapng")
	must(t, os.WriteFile(foreign, content(t, oldest.capture), 0o600))
	must(t, os.Chtimes(foreign, time.Time{}, time.Unix(1, 0)))

	const bursts, burst = 10, 200 // 16 MB in each of two runs
	for run := range 2 {
		for i := range bursts {
			w.send(requests(mainQP, (run*bursts+i)*burst, burst, 8192)...)
			d.untilMatched("all", 1-run+(i+1)*burst)
			if size := d.size(); size > budget {
				t.Fatalf("the directory holds %d bytes", size)
			}
		}
		d.stop()
		d.start().ready(1)
	}
	d.stop()
	framesOf(t, foreign, oldest.capture)
	files := d.routine("all")
	for _, path := range files {
		if size := len(content(t, path)); size > rotateSize+rotateSize/8 {
			t.Errorf("%s has %d bytes", path, size)
		}
	}
	psns := psnsTo(mainQP, framesOf(t, files...))
	wantPSNs(t, "the newest files", psns, series(2*bursts*burst-len(psns), len(psns)))
	if d.size() < budget/2 {
		t.Errorf("only %d bytes were kept", d.size())
	}
}

func TestUnfinishedFilesSurviveTheirFolders(t *testing.T) {
	remove := os.RemoveAll
	rename := func(path string) error { return os.Rename(path, path+".old") }
	for name, c := range map[string]struct {
		patterns []string
		harm     func(string) error
	}{
		"directory removed": {[]string{""}, remove},
		"folder removed":    {[]string{"all"}, remove},
		"folder renamed":    {[]string{"all"}, rename},
		"folder replaced":   {[]string{"all"}, func(path string) error { return errors.Join(rename(path), os.Mkdir(path, 0o700)) }},
		"incidents removed": {[]string{"all/incidents", "all/.*.pcapng"}, remove},
		"files deleted":     {[]string{"all/incidents/.*.pcapng", "all/.*.pcapng"}, remove},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			d := w.daemon(`policies: [{name: all, interface: near, record: {}, recorder: {memory: 4MiB, after: 5m}, triggers: [{frame: qpn 0x100}]}]`)
			d.start().ready(1)
			w.send(requests(mainQP, 0, 20, 64)...)
			d.untilMatched("all", 20)
			d.await("the incident's first bytes", func() bool {
				open := d.glob("all/incidents/.*.pcapng")
				return len(open) == 1 && len(content(t, open[0])) > 0
			})
			for _, pattern := range c.patterns {
				must(t, c.harm(d.glob(pattern)[0]))
			}
			d.await("the saved file, with no frame to prompt it", func() bool { return len(d.routine("all")) == 1 })
			w.send(requests(mainQP, 20, 20, 64)...)
			if p := d.untilMatched("all", 40); p.Written != 40 || p.Error != "" {
				t.Errorf("the status is %+v", p)
			}
			d.stop()
			wantPSNs(t, "the files", psnsTo(mainQP, framesOf(t, d.routine("all")...)), series(0, 40))
			if all := d.incidents("all"); len(all) != 1 || all[0].Analysis.Verdict == "" {
				t.Fatalf("the incidents are %+v", all)
			}
			wantPSNs(t, "the incident", psnsTo(mainQP, framesOf(t, d.incidents("all")[0].capture)), series(0, 40))
			if left := slices.Concat(d.glob("*/.*.pcapng"), d.glob("*/incidents/.*")); len(left) > 0 {
				t.Errorf("%q stay unfinished", left)
			}
		})
	}
}

func TestAFileThatCannotBeSavedCountsAsDropped(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, record: {}}, {name: idle, interface: near, filter: qpn 7}]`).start().ready(2)
	w.send(requests(mainQP, 0, 20, 64)...)
	d.untilMatched("all", 20)
	d.Freeze()
	must(t, errors.Join(os.RemoveAll(d.directory), os.WriteFile(d.directory, nil, 0o600)))
	d.Thaw()
	d.until("all", "the loss", func(p policyStatus) bool { return p.Written == 0 && p.Dropped == 20 && p.Error != "" })
	d.until("idle", "the trouble", func(p policyStatus) bool { return p.Error != "" })
	must(t, os.Remove(d.directory))
	d.until("idle", "the trouble's end", func(p policyStatus) bool { return p.Error == "" })
	d.Signal(syscall.SIGTERM)
	d.WantExit(1)
	if told := droppedIn(t, d.routine("all")); told != 20 {
		t.Errorf("the files tell of %d dropped frames, want 20", told)
	}
	wantWiresharkOpens(t, d.routine("all"), 0)
}

func TestAnEmptiedFileCountsAsDropped(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, record: {}}]`).start().ready(1)
	w.send(requests(mainQP, 0, 20, 64)...)
	d.untilMatched("all", 20)
	must(t, os.Truncate(d.glob("all/.*.pcapng")[0], 0))
	d.until("all", "the loss", func(p policyStatus) bool { return p.Written == 0 && p.Dropped == 20 })
	w.send(requests(mainQP, 20, 5, 64)...)
	d.until("all", "health", func(p policyStatus) bool { return p.Written == 5 && p.Error == "" })
	d.Signal(syscall.SIGTERM)
	d.WantExit(1)
	wantPSNs(t, "the files", psnsTo(mainQP, framesOf(t, d.routine("all")...)), series(20, 5))
	if told := droppedIn(t, d.routine("all")); told != 20 {
		t.Errorf("the files tell of %d dropped frames, want 20", told)
	}
}

func TestAnIncidentCountsOnlyItsOwnLoss(t *testing.T) {
	for _, source := range []string{"tc", "packet"} {
		t.Run(source, func(t *testing.T) {
			w := newWire(t)
			d := w.daemon(`policies: [{name: all, interface: near, buffer: 1MiB, source: ` + source + `, recorder: {before: 1s, after: 10ms}}]`)
			d.start().ready(1).Freeze()
			w.send(requests(mainQP, 0, 15000, 0)...)
			d.Thaw()
			d.until("all", "the loss", func(p policyStatus) bool { return p.Gaps > 0 })
			time.Sleep(1100 * time.Millisecond)
			w.send(requests(mainQP, 15000, 10, 0)...)
			var doc struct{ Dropped, Missed packet.Count }
			must(t, json.Unmarshal(content(t, strings.TrimSuffix(d.snapshot("all").capture, "pcapng")+"json"), &doc))
			if doc.Dropped.Plus(doc.Missed) != packet.Exactly(0) {
				t.Errorf("a later incident has %+v, want 0 and 0", doc)
			}
		})
	}
}
