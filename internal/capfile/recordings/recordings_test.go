package recordings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/testing/week"
	"github.com/rocecap/rocecap/packet"
)

var recording = week.Recording{Start: time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC), Files: 40, Exchanges: 6, QPs: 2, Every: time.Minute}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func framesOf(r week.Recording, from, to int) (frames []packet.Frame) {
	for i := from; i < to; i++ {
		frames = append(frames, r.Frames(i)...)
	}
	return frames
}

func timesOf(frames []packet.Frame, w moment.Window) (times []int64) {
	for _, f := range frames {
		if w.Holds(f.Time) {
			times = append(times, f.Time)
		}
	}
	slices.Sort(times)
	return times
}

func minutes(from, to float64) moment.Window {
	return moment.Between(recording.Start.Add(time.Duration(from*float64(time.Minute))), recording.Start.Add(time.Duration(to*float64(time.Minute))))
}

func drain(t *testing.T, reader *Selected) (times []int64, info *capfile.Info) {
	t.Helper()
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			slices.Sort(times)
			return times, reader.Info()
		}
		check(t, err)
		times = append(times, r.Time)
	}
}

func selected(t *testing.T, w moment.Window, paths ...string) ([]int64, *capfile.Info) {
	t.Helper()
	return drain(t, must(must(must(Find(paths)).Select(moment.Exactly(w), nil)).Open()))
}

// wantEveryWindow checks that windows have each of their frames once.
func wantEveryWindow(t *testing.T, frames []packet.Frame, paths ...string) {
	t.Helper()
	random := rand.New(rand.NewPCG(5, 6))
	for i := range 80 {
		from := random.Float64()*44 - 2
		w := minutes(from, from+random.Float64()*random.Float64()*3)
		if i == 0 {
			w = moment.Always
		}
		if got, info := selected(t, w, paths...); !slices.Equal(got, timesOf(frames, w)) || len(info.Warnings) > 0 {
			t.Fatalf("%s: %d frames, want %d; %q", w, len(got), len(timesOf(frames, w)), info.Warnings)
		}
	}
}

func saveNamed(t *testing.T, folder string, at int64, frames []packet.Frame) string {
	t.Helper()
	path := filepath.Join(folder, week.ID(at)+".pcapng")
	check(t, week.Save(path, recording.Header(), frames))
	return path
}

func setTimes(t *testing.T, directory string, to time.Time) {
	check(t, filepath.WalkDir(directory, func(path string, _ os.DirEntry, _ error) error { return os.Chtimes(path, to, to) }))
}

func TestTheDaemonsDirectoryHasEachFrameOnce(t *testing.T) {
	directory, packed := t.TempDir(), recording
	packed.Compressed, packed.Files = true, 25
	paths, all := must(recording.Write(directory, "all")), framesOf(recording, 0, 40)
	must(packed.Write(directory, "second"))
	for _, incident := range [][]packet.Frame{all[30:100], all[90:130], all[len(all)-40:]} {
		path := saveNamed(t, filepath.Join(directory, "all", "incidents"), incident[len(incident)-5].Time, incident)
		check(t, os.WriteFile(strings.TrimSuffix(path, "pcapng")+"json", []byte("{}"), 0o600))
	}
	for _, path := range paths[:10] { // Only an incident and the other policy have these now.
		check(t, os.Remove(path))
	}
	hidden := func(path string) string { return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)) }
	check(t, os.Rename(paths[39], hidden(paths[39])), week.Save(paths[30]+".zst", recording.Header(), recording.Frames(30)),
		os.WriteFile(hidden(paths[31])+".zst", []byte("\x28\xb5"), 0o600),
		week.Save(filepath.Join(directory, ".state", "handshakes.pcapng"), recording.Header(), recording.Frames(41)))
	wantEveryWindow(t, all, directory)
	wantEveryWindow(t, all, directory, filepath.Join(directory, "all"), paths[20])
	for _, copied := range []time.Time{time.Now(), time.Unix(0, 0)} {
		setTimes(t, directory, copied)
		wantEveryWindow(t, all, directory)
	}
}

func TestFilesOfOtherTimesAreNotOpened(t *testing.T) {
	defer func() { scanFile = capfile.Scan }()
	directory, w := t.TempDir(), minutes(20.5, 23.5)
	paths := must(recording.Write(directory, "all"))
	for _, copied := range []bool{false, true} {
		if copied {
			setTimes(t, directory, time.Now())
		}
		for _, named := range [][]string{{directory}, paths} {
			opened := map[string]bool{}
			scanFile = func(path string, visit func(int64) bool) error {
				opened[path] = true
				return capfile.Scan(path, visit)
			}
			set := must(Find(named))
			reader := must(must(set.Select(moment.Exactly(w), nil)).Open())
			times, info := drain(t, reader)
			if len(times) != len(timesOf(framesOf(recording, 0, 40), w)) || len(info.Files) != 4 || len(opened) != 6 || len(info.QPs) != 2 {
				t.Errorf("copied %t: %d frames of %d files, %d opened, %d QPs", copied, len(times), len(info.Files), len(opened), len(info.QPs))
			}
			if covered := set.Covered(); len(covered) != 1 || covered[0].Since != recording.Start.UnixNano() || covered[0].Until != recording.Frames(39)[11].Time {
				t.Errorf("copied %t: it covers %v", copied, covered)
			}
		}
	}
}

func TestTheClockWasSetBack(t *testing.T) {
	for _, step := range []time.Duration{25 * time.Second, 7*time.Minute + 3*time.Second} {
		directory, all := t.TempDir(), framesOf(recording, 0, 40)
		for i := 20*12 + 4; i < len(all); i++ {
			all[i].Time -= int64(step)
		}
		check(t, os.Mkdir(filepath.Join(directory, ".state"), 0o700))
		for frames := range slices.Chunk(all, 12) {
			saveNamed(t, filepath.Join(directory, "all"), frames[0].Time, frames)
		}
		for _, incident := range [][]packet.Frame{all[20*12+6 : 22*12], all[19*12 : 21*12]} {
			wantEveryWindow(t, all, directory)
			saveNamed(t, filepath.Join(directory, "all", "incidents"), incident[len(incident)-2].Time, incident)
		}
		wantEveryWindow(t, all, directory)
	}
}

func TestAnIncidentsHoleIsAGapOnlyWhereNoFileHasThatTime(t *testing.T) {
	directory, all := t.TempDir(), framesOf(recording, 0, 10)
	folder := filepath.Join(directory, "all", "incidents")
	check(t, os.Mkdir(filepath.Join(directory, ".state"), 0o700))
	saveNamed(t, folder, all[30].Time, all[:40])
	for _, from := range []int{60, 70} {
		var data bytes.Buffer
		w := must(capfile.NewWriter(&data, capfile.Pcapng, recording.Header()))
		w.AddGap(packet.Gap{From: all[10].Time, To: all[from].Time, Reason: packet.HoleReason})
		w.WriteFrames(slices.Concat(all[10:12], all[from:100]))
		check(t, w.Close(time.Unix(0, all[99].Time), []capfile.Counts{{}}))
		check(t, os.WriteFile(filepath.Join(folder, week.ID(all[from+20].Time)+".pcapng"), data.Bytes(), 0o600))
	}
	want := []packet.Gap{{From: all[39].Time, To: all[60].Time, Reason: packet.HoleReason}}
	if _, info := selected(t, moment.Always, directory); !slices.Equal(info.Gaps, want) {
		t.Errorf("the gaps are %+v, want %+v", info.Gaps, want)
	}
	must(recording.Write(directory, "all"))
	if _, info := selected(t, moment.Always, directory); len(info.Gaps) > 0 {
		t.Errorf("beside routine files, the gaps are %+v", info.Gaps)
	}
}

func TestFilesChangeAfterTheListing(t *testing.T) {
	directory := t.TempDir()
	paths := must(recording.Write(directory, "all"))
	open := filepath.Join(filepath.Dir(paths[39]), "."+filepath.Base(paths[39]))
	check(t, os.Rename(paths[39], open))
	reader := must(must(must(Find([]string{directory})).Select(moment.Range{}, nil)).Open())
	check(t, os.Remove(paths[0]), os.Remove(paths[5]), os.Remove(open),
		week.Save(paths[5]+".zst", recording.Header(), recording.Frames(5)), week.Save(paths[39]+".zst", recording.Header(), recording.Frames(39)))
	times, info := drain(t, reader)
	if !slices.Equal(times, timesOf(framesOf(recording, 1, 40), moment.Always)) || len(info.Warnings) != 1 || !strings.Contains(info.Warnings[0], "was deleted") {
		t.Errorf("%d frames; %q", len(times), info.Warnings)
	}
}

func TestAFolderOfAnyNames(t *testing.T) {
	directory, all := t.TempDir(), framesOf(recording, 0, 40)
	for i := range 38 { // As tcpdump -W does, it starts again at 0.
		check(t, week.Save(filepath.Join(directory, fmt.Sprint("ring", i%3), fmt.Sprint("dump", (i+7)%38)), recording.Header(), recording.Frames(i+1)))
	}
	check(t, week.Save(filepath.Join(directory, "appended"), recording.Header(), append(recording.Frames(39), recording.Frames(0)...)),
		os.WriteFile(filepath.Join(directory, "notes.txt"), []byte("notes\n"), 0o600), os.WriteFile(filepath.Join(directory, "empty"), nil, 0o600),
		os.Symlink("..", filepath.Join(directory, "ring0", "loop")), os.Symlink("nowhere", filepath.Join(directory, "broken")),
		os.Symlink("ring1/dump8", filepath.Join(directory, "latest")))
	setTimes(t, filepath.Join(directory, "ring1"), recording.Start)
	wantEveryWindow(t, all, directory)

	check(t, os.WriteFile(filepath.Join(directory, "old.pcap.xz"), []byte("\xfd7zXZ\x00"), 0o600))
	if _, info := selected(t, moment.Always, directory); len(info.Warnings) != 1 || !strings.Contains(info.Warnings[0], "xz -dc") {
		t.Errorf("of a capture that cannot be read: %q", info.Warnings)
	}
	if _, err := Find([]string{t.TempDir()}); !errors.Is(err, ErrNoCaptures) {
		t.Errorf("an empty folder: %v", err)
	}
}

func TestManyCompressedFilesOverlap(t *testing.T) {
	directory, long := t.TempDir(), recording
	long.Exchanges, long.QPs = 2000, 200
	var all []packet.Frame
	for i := range 36 {
		long.Start = recording.Start.Add(time.Duration(i*7) * time.Microsecond)
		frames := long.Frames(0)[:4000-i%3*1995]
		all = append(all, frames...)
		check(t, week.Save(filepath.Join(directory, fmt.Sprint(i, ".zst")), long.Header(), frames))
	}
	if times, info := selected(t, moment.Always, directory); !slices.Equal(times, timesOf(all, moment.Always)) || len(info.Warnings) > 0 || len(info.QPs) != 200 {
		t.Errorf("%d frames of %d, %d QPs; %q", len(times), len(all), len(info.QPs), info.Warnings)
	}
}

func TestLossCountsOnceAndInItsWindow(t *testing.T) {
	directory, frames := t.TempDir(), framesOf(recording, 0, 4)
	frames[15].Dropped, frames[40].Dropped = 3, 4
	check(t, os.Mkdir(filepath.Join(directory, ".state"), 0o700))
	saveNamed(t, filepath.Join(directory, "all"), frames[0].Time, frames)
	saveNamed(t, filepath.Join(directory, "all", "incidents"), frames[20].Time, frames[10:24])
	for w, want := range map[moment.Window]uint64{moment.Always: 7, minutes(1, 2): 3, minutes(2, 3): 0} {
		if _, info := selected(t, w, directory); info.Dropped != packet.Exactly(want) || len(info.Gaps) > 0 {
			t.Errorf("%s: lost %v, want %d; gaps %v", w, info.Dropped, want, info.Gaps)
		}
	}
}
