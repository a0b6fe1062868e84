package read

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/internal/testing/week"
)

// in runs any command in a zone.
func in(t *testing.T, zone string, args ...string) result {
	t.Helper()
	cmd := command(t)
	cmd.Args, cmd.Env = append(cmd.Args[:1], args...), append(cmd.Env, "TZ="+zone)
	return finish(t, cmd)
}

func (r result) want(t *testing.T, status int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if r.status != status || !strings.Contains(r.out+r.messages, part) {
			t.Fatalf("want status %d and %q: %+v", status, part, r)
		}
	}
}

func TestDaysOfRecordings(t *testing.T) {
	directory := t.TempDir()
	days := week.Recording{Start: time.Date(2025, 11, 1, 19, 0, 0, 0, time.UTC), Files: 46, Exchanges: 60, QPs: 1, Every: time.Hour, Compressed: true}
	paths := must(days.Write(directory, "all"))
	for _, command := range []string{"read", "analyze"} {
		in(t, "UTC", command, directory, "--since", "12:00").want(t, 2, "on 2 days (2025-11-02, 2025-11-03)")
		in(t, "UTC", command, directory, "--since", "2025-12-01").want(t, 0, "covers 2025-11-01 19:00:00.000 UTC to 2025-11-03 16:59:00.000 UTC")
		in(t, "UTC", command, directory, "--since", "10m", "--until", "11m").want(t, 0, "for that long ago, write -10m")
	}
	in(t, "America/New_York", "read", directory, "--since", "2025-11-02 01:59 EDT", "--until", "2025-11-02 01:00 EST").
		want(t, 0, "01:59:00.000000000", "01:00:00.000000000", "times are in EDT (UTC-04:00)", "from 2025-11-02 01:00:00 on, times are in EST")

	for _, path := range append(paths[:20:20], paths[26:]...) {
		stat := must(os.Stat(path))
		must(0, os.WriteFile(path, []byte("not to be read"), 0o600))
		must(0, os.Chtimes(path, stat.ModTime(), stat.ModTime()))
	}
	for _, input := range [][]string{{directory}, paths} {
		window := append([]string{"--since", "23:00", "--until", "23:02:30"}, input...)
		if r := in(t, "Asia/Kolkata", append([]string{"read"}, window...)...); strings.Count(r.out, " 2025-11-02 23:0") != 6 || r.messages != "rocecap: times are in IST (UTC+05:30)\n" {
			t.Errorf("%+v", r)
		}
		in(t, "Asia/Kolkata", append([]string{"analyze", "-f", "pid 4242"}, window...)...).
			want(t, 0, "ok", `Selected: the frames from 2025-11-02 23:00:00.000 IST to 2025-11-02 23:02:30.000 IST that match "pid 4242".`, "Capture: 6 frames", "trainer")
	}
	in(t, "UTC", "read", directory, "-w", paths[22]).want(t, 2, "the output is the input")
}

func TestAStreamThatHasATimeTwice(t *testing.T) {
	days := week.Recording{Start: time.Date(2025, 11, 1, 15, 0, 0, 0, time.UTC), Files: 1, Exchanges: 60, Every: 60 * time.Hour}
	file := must(os.ReadFile(must(days.Write(t.TempDir(), "all"))[0]))
	for _, name := range []string{"read", "analyze"} {
		cmd := command(t, "-", "--since", "14:00", "--until", "14:30")
		cmd.Args[1], cmd.Stdin = name, bytes.NewReader(file)
		finish(t, cmd).want(t, 2, "on 2 days (2025-11-02, 2025-11-03)")
	}
}

func TestOnlyIncidentsAreNoFault(t *testing.T) {
	folder, r := filepath.Join(t.TempDir(), "all", "incidents"), week.Recording{Start: start, Exchanges: 20, QPs: 1, Every: time.Minute}
	for _, file := range []int{0, 30, 60} {
		frames := r.Frames(file)[:39] // It ends between a request and its answer.
		must(0, week.Save(filepath.Join(folder, week.ID(frames[30].Time)+".pcapng"), r.Header(), frames))
	}
	var report struct {
		Frames   int
		Findings []struct{ Kind, Severity string }
	}
	out := in(t, "UTC", "analyze", folder, "--json").out
	if err := json.Unmarshal([]byte(out), &report); err != nil || report.Frames != 3*39 || strings.Contains(fmt.Sprint(report.Findings), "stall") ||
		strings.Contains(fmt.Sprint(report.Findings), "error") {
		t.Errorf("%v: %s", err, out)
	}
	in(t, "UTC", "read", folder).want(t, 0, "nothing was recorded between incidents")
}

// The directory is what a daemon wrote: two policies and an incident, all with the same 44 frames.
func TestAStoredDirectoryInOtherZones(t *testing.T) {
	directory := filepath.Join(testenv.RepoDir(t), "testdata", "formats", "directory-v1")
	if got := lines(t, directory); len(got) != 44 {
		t.Errorf("%d frames", len(got))
	}
	for zone, name := range map[string]string{"Asia/Kolkata": "17:01:57.759 IST", "Australia/Sydney": "22:31:57.759 AEDT"} {
		r := in(t, zone, "analyze", directory)
		if r.want(t, 0, "sent 7 times", "Capture: 44 frames", name); strings.Contains(r.out, "UTC") {
			t.Errorf("in %s: %s", zone, r.out)
		}
		in(t, zone, "analyze", directory, "--json").want(t, 0, "11:31:53.867 UTC")
		stamp := regexp.MustCompile(`Seen at (.*?[A-Z]+)\.`).FindStringSubmatch(r.out)[1]
		in(t, zone, "analyze", directory, "--since", stamp, "--peer", directory).want(t, 0, "Selected: the frames since", "never answered")
		listed := strings.Fields(in(t, zone, "incidents", "--directory", directory).out)[0]
		in(t, zone, "incidents", "--directory", directory, "--since", listed, "--until", listed).want(t, 0, name[:8], "sent 7 times")
	}
	// The window has only the last of the retries, and the handshake is from before it.
	in(t, "UTC", "analyze", directory, "--since", "11:31:57").want(t, 0, "sent 7 times", "Alone they would mislead")
	in(t, "UTC", "analyze", directory, "--since", "+30ms", "-f", "qpn 0x11").want(t, 0, "port 7001")

	for args, want := range map[string]bool{
		"-f|gid 192.0.2.2": true, "-f|gid 192.0.2.9": false, "-f|qpn 0x12": true, "-f|qpn 0x11": false, "-f|comm trainer": true, "-f|comm rping": false,
		"-f|cm": true, "-f|rnr": false, "--since|2026-12-25": true, "--until|2026-12-25": false, "--since|11:31|--until|11:32": true, "--until|3650d": false,
	} {
		r := in(t, "UTC", append([]string{"incidents", "--directory", directory}, strings.Split(args, "|")...)...)
		if r.status != 0 || (r.out != "") != want || strings.Contains(r.messages, "no incident is selected") == want {
			t.Errorf("%s: %+v", args, r)
		}
	}
}
