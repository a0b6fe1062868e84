package rotate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestADiskThatFillsAndEmpties(t *testing.T) {
	disk, inside := testenv.SmallDisk(t, "8m")
	if !inside {
		return
	}
	r := newRig(t, filepath.Join(disk, "store"), 1<<30, Options{Header: header, Context: cmFrames(0)})
	r.send(100)
	r.drain()
	// A second name keeps the file for the audit, as the store may delete it for room.
	first, kept := r.read()[0].path, filepath.Join(disk, "kept.pcapng")
	if err := os.Link(first, kept); err != nil {
		t.Fatal(err)
	}
	filler := filepath.Join(disk, "filler")
	if os.WriteFile(filler, make([]byte, 8<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	for range 3 {
		r.send(500)
		r.drain()
	}
	r.until("the cut file", func(s Stats) bool { return s.Files == 1 && s.Error != "" })
	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}
	r.until("recovery", func(s Stats) bool { r.send(1); return s.Error == "" })
	if len(r.read()) == 2 {
		_ = os.Remove(kept)
	}
	r.directory = disk
	if files := r.audit(); len(files) != 2 || files[1].placed < 1000 || files[1].context != 2 {
		t.Errorf("%+v", files)
	}
	if log := r.log.String(); strings.Count(log, "recording stopped") != 1 || strings.Count(log, "recording resumed") != 1 {
		t.Error(log)
	}
}
