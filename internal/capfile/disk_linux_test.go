package capfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

// overfill writes the frames, and a context frame ahead of every tenth, into
// too little room. It checks the error, the file and the counts.
func overfill(t *testing.T, w *Writer, path string, frames []packet.Frame, wantErr error, remedy string) {
	t.Helper()
	counts := make([]Counts, 2)
	for i, f := range frames {
		if i%10 == 9 {
			w.WriteContext(packet.Frame{Data: make([]byte, 20)}, f.Time)
		}
		if i == 3 {
			w.AddGap(packet.Gap{From: epoch, To: epoch, Reason: "early"})
			noError(t, w.Err())
		}
		w.WriteFrames(frames[i : i+1])
		counts[f.Interface].Matched++
	}
	if err := w.Close(time.Now(), counts); !errors.Is(err, wantErr) || !strings.Contains(err.Error(), remedy) {
		t.Fatalf("error %v", err)
	}
	file := contents(t, path)
	all, stats := readBack(t, file, w.Format())
	kept := slices.DeleteFunc(slices.Clone(all), func(f packet.Frame) bool { return len(f.Data) == 20 })
	written, context := w.Written()
	if int(written) != len(kept) || int(context) != len(all)-len(kept) || !slices.EqualFunc(kept, frames[:len(kept)], sameFrame) {
		t.Fatalf("counted %d and %d context, but the file has %d of %d", written, context, len(kept), len(all))
	}
	if w.Format() == Pcap {
		return
	}
	if len(stats) != 2 || bytes.Count(file, []byte("reason=early")) != 1 {
		t.Fatalf("%d statistics, or not exactly one record of the gap", len(stats))
	}
	for i := range stats {
		own := uint64(len(kept)+1-i) / 2
		want := fmt.Sprintf("written=%d dropped=%d ", own, counts[i].Matched-own)
		if !bytes.Contains(file, []byte(want)) {
			t.Fatalf("interface %d lacks %q", i, want)
		}
	}
}

func TestFullDisk(t *testing.T) {
	testenv.Root(t)
	dir, saved := t.TempDir(), t.TempDir()
	runtime.LockOSThread() // for good: the thread and its mounts end with the test
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		testenv.Unavailable(t, "no mount namespace: "+err.Error())
	}
	noError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	noError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1400k"))
	defer func() { noError(t, unix.Unmount(dir, 0)) }()

	for _, format := range formats {
		path := filepath.Join(dir, "out")
		w, err := Create(path, format, twoPorts())
		noError(t, err)
		overfill(t, w, path, numbered(2200, 1000), unix.ENOSPC, "free some space")
		file, copied := contents(t, path), filepath.Join(saved, "out")
		if len(file) < 1395<<10 {
			t.Errorf("%v: only %d bytes were kept", format, len(file))
		}
		noError(t, os.WriteFile(copied, file, 0o600))
		written, context := w.Written()
		if out := testenv.Tshark(t, "-r", copied); strings.Count(out, "\n") != int(written+context) {
			t.Errorf("%v: tshark disagrees with %d + %d frames", format, written, context)
		}
	}

	noError(t, os.WriteFile(filepath.Join(dir, "out"), make([]byte, 1400<<10), 0o600))
	path := filepath.Join(dir, "second")
	if _, err := Create(path, Pcapng, twoPorts()); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("error %v", err)
	}
	wantAbsent(t, path)
}

// ranInChild runs the test again in a child, unless this is that child. A limit on the size of files binds a whole
// process, and so also the log that go test has it write.
func ranInChild(t *testing.T) bool {
	t.Helper()
	const marker = "CAPFILE_TEST_CHILD"
	if os.Getenv(marker) != "" {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	child.Env = append(os.Environ(), marker+"=1")
	if out, err := child.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
		t.Fatalf("%v\n%s", err, out)
	}
	return true
}

func TestFileSizeLimit(t *testing.T) {
	if ranInChild(t) {
		return
	}
	var original unix.Rlimit
	noError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &original))
	defer func() { noError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &original)) }()
	limit := func(n int) {
		noError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(n), Max: original.Max}))
	}
	path := filepath.Join(t.TempDir(), "out")
	few := numbered(30, 60)

	// From where the gap's frame is given up, to where only the statistics do not fit.
	for size := 1600; size < 4400; size += 13 {
		limit(size)
		w, err := Create(path, Pcapng, twoPorts())
		noError(t, err)
		overfill(t, w, path, few, unix.EFBIG, "ulimit -f")
	}
	// Around the end of the first write, through a file opened as a shell's >> opens it.
	many := numbered(12000, 60)
	for size := flushSize; size < flushSize+1500; size += 97 {
		limit(size)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_TRUNC, 0)
		noError(t, err)
		w, err := NewWriter(file, Pcapng, twoPorts())
		noError(t, err)
		overfill(t, w, path, many, unix.EFBIG, "ulimit -f")
		noError(t, file.Close())
	}
	// Where statistics can never fit, the frames stay.
	limit(800)
	w, err := Create(path, Pcapng, twoPorts())
	noError(t, err)
	w.WriteFrames(few)
	err = w.Close(time.Now(), nil)
	frames, stats := readBack(t, contents(t, path), Pcapng)
	if written, _ := w.Written(); err == nil || written == 0 || int(written) != len(frames) || len(stats) != 0 {
		t.Errorf("error %v; counted %d, read %d frames and %d statistics", err, written, len(frames), len(stats))
	}
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s was left: %v", path, err)
	}
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	noError(t, err)
	if info.Mode() != want {
		t.Errorf("mode %v, want %v", info.Mode(), want)
	}
}

func TestFilesArePrivate(t *testing.T) {
	w, path := create(t, Pcap, twoPorts())
	wantMode(t, path, 0o600)
	noError(t, w.Discard())
	wantAbsent(t, path)

	noError(t, os.WriteFile(path, make([]byte, 999), 0o600))
	noError(t, unix.Chmod(path, 0o666))
	w, err := Create(path, Pcap, twoPorts())
	noError(t, err)
	noError(t, w.Discard())
	wantMode(t, path, 0o600)
	if n := len(contents(t, path)); n != 24 {
		t.Errorf("%d bytes, want the header alone", n)
	}
}

func TestAFIFOIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fifo")
	noError(t, unix.Mkfifo(path, 0o600))
	noError(t, unix.Chmod(path, 0o644))
	reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	noError(t, err)
	w, err := Create(path, Pcapng, twoPorts())
	noError(t, err)
	noError(t, reader.Close())
	w.WriteFrames(numbered(1, 60))
	if err := w.Flush(); !errors.Is(err, unix.EPIPE) {
		t.Errorf("error %v", err)
	}
	noError(t, w.Discard())
	wantMode(t, path, fs.ModeNamedPipe|0o644)
}

// The nodes are the test's own, so that a fault cannot harm those in /dev.
func TestADeviceIsLeftAlone(t *testing.T) {
	testenv.Root(t)
	const null, full = 3, 7
	for minor, want := range map[uint32]error{null: nil, full: unix.ENOSPC} {
		path := filepath.Join(t.TempDir(), "device")
		if err := errors.Join(unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, minor))), unix.Chmod(path, 0o666)); err != nil {
			t.Skip("cannot make a device:", err)
		}
		w, err := Create(path, Pcapng, twoPorts())
		if errors.Is(err, unix.EACCES) {
			t.Skip("the temporary directory is mounted nodev")
		}
		if err == nil {
			w.WriteFrames(numbered(9, 60))
			err = w.Close(time.Now(), nil)
		}
		if !errors.Is(err, want) {
			t.Errorf("error %v, want %v", err, want)
		}
		wantMode(t, path, fs.ModeDevice|fs.ModeCharDevice|0o666)
	}
}

func TestCreateExplainsARefusal(t *testing.T) {
	dir := t.TempDir()
	old, link := filepath.Join(dir, "old"), filepath.Join(dir, "link")
	noError(t, os.WriteFile(old, []byte("precious"), 0o600))
	noError(t, os.Symlink("nowhere", link))
	h := twoPorts()
	h.Interfaces[1].Link = packet.LinkERF
	if _, err := Create(old, Pcap, h); err == nil || !strings.Contains(err.Error(), "--format pcapng") || string(contents(t, old)) != "precious" {
		t.Errorf("mixed link types: error %v", err)
	}
	for path, want := range map[string]string{dir: "name a file", dir + "/a/b": "create its directory", link: "remove the link"} {
		if _, err := Create(path, Pcapng, h); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v", path, err)
		}
	}
}
