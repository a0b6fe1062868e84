package daemon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// TestEveryFrameIsAccountedFor puts each source through every mishap, in an order that ROCECAP_SEED chooses.
func TestEveryFrameIsAccountedFor(t *testing.T) {
	t.Parallel()
	disks, inside := testenv.SmallDisk(t, "1m")
	if !inside {
		return
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("ROCECAP_SEED"), "1"), 10, 64)
	must(t, err)
	var running sync.WaitGroup // They mostly wait, so they need not take turns as parallel tests do.
	for i, c := range []struct {
		name, source string
		policies     []string
	}{
		{"tc alone", "tc", []string{"rare"}},
		{"tc", "tc", []string{"all", "rare"}},
		{"xdp", "xdp", []string{"all", "rare"}},
		{"afxdp", "afxdp", []string{"all", "rare"}},
		{"packet", "packet", []string{"all", "rare"}},
		{"verbs", "verbs", []string{"all", "rare"}},
	} {
		running.Go(func() {
			t.Run(c.name, func(t *testing.T) {
				a := newAudit(t, filepath.Join(disks, strconv.Itoa(i)), c.source, c.policies, rand.New(rand.NewPCG(seed, uint64(i))))
				a.suffer()
				a.check()
			})
		})
	}
	running.Wait()
}

const auditAddress = "127.0.0.1:9791"

// audit is a daemon on a disk of its own, and what was sent to it.
type audit struct {
	*daemon
	traffic
	random       *rand.Rand
	disk, source string
	policies     []string
	reloads      int
}

func newAudit(t *testing.T, disk, source string, policies []string, random *rand.Rand) *audit {
	t.Helper()
	must(t, os.Mkdir(disk, 0o700))
	must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=48m"))
	a := &audit{random: random, disk: disk, source: source, policies: policies}
	if source == "verbs" {
		v := newVerbsTraffic(t, random)
		a.traffic, a.daemon = v, newDaemon(t, v.Start, "")
	} else {
		v := newVethTraffic(t, random)
		a.traffic, a.daemon = v, v.daemon("")
	}
	a.directory = filepath.Join(disk, "data")
	a.writePolicies()
	a.start().ready(len(policies))
	return a
}

// writePolicies changes the files' size at each reload, and adds or removes a policy that shares the source.
func (a *audit) writePolicies() {
	port := "interface: port, mirror: " + strconv.FormatBool(a.source == "afxdp")
	if a.source == "verbs" {
		port = "device: mlx5_0"
	}
	filters := map[string]string{"rare": fmt.Sprint(", filter: qpn ", rareQP), "guest": fmt.Sprint(", filter: qpn ", mainQP)}
	text := "min_free: 4MiB\nmetrics: " + auditAddress + "\npolicies:\n"
	for _, name := range append([]string{"guest"}[:a.reloads%2], a.policies...) {
		text += fmt.Sprintf("  - {name: %s, %s, source: %s, buffer: 1MiB%s, record: {rotate_size: %dMiB, rotate_every: 1s}, "+
			"recorder: {memory: 32MiB, before: 1h, after: 10ms, workers: %s}}\n", name, port, a.source, filters[name], 1+a.reloads%2, a.workers(name))
	}
	a.configure(text)
}

// workers gives each source a recorder with one worker and another with several, and each policy both kinds.
func (a *audit) workers(policy string) string {
	if (policy == "rare") == (a.source == "xdp" || a.source == "packet") {
		return "3"
	}
	return "auto"
}

func (d *daemon) attachments() int {
	return len(regexp.MustCompile(`capturing on.*policy=rare`).FindAllString(d.Stderr(), -1))
}

func (a *audit) suffer() {
	type mishap struct {
		name   string
		happen func()
	}
	overrun := mishap{"overrun", func() { a.overrun(a.daemon) }}
	mishaps := []mishap{
		overrun,
		{"overrun, then silence", func() { overrun.happen(); a.awaitQuiet() }},
		{"SIGSTOP", a.pause},
		{"reload", a.reload},
		{"overrun, then reload", func() { overrun.happen(); a.reload() }},
		{"full disk", a.fillDisk},
		{"removed folder", func() { a.tamper(os.RemoveAll(a.frozenFolder())) }},
		{"renamed folder", func() { a.tamper(os.Rename(a.frozenFolder(), filepath.Join(a.disk, "renamed"))) }},
		{"folder replaced by a file", a.blockFolder},
		{"recreated interface", func() { a.recreate(a.daemon) }},
	}
	a.random.Shuffle(len(mishaps), func(i, j int) { mishaps[i], mishaps[j] = mishaps[j], mishaps[i] })
	for _, m := range append(mishaps, overrun) { // No frame follows the last.
		a.t.Logf("%s: %s, after %d frames", time.Now().UTC().Format("05.000"), m.name, len(a.sent()))
		a.send()
		m.happen()
	}
}

func (a *audit) pause() {
	a.Freeze()
	if a.source != "verbs" {
		a.send()
	}
	time.Sleep(time.Duration(a.random.IntN(700)) * time.Millisecond)
	a.Thaw()
}

func (a *audit) reload() {
	a.reloads++
	a.writePolicies()
	a.Signal(syscall.SIGHUP)
	a.await("the reload", func() bool { a.send(); return a.status().Reloads == a.reloads })
}

// keep gives the routine files second names, so that they are there for the check whoever deletes them.
func (a *audit) keep(unfinishedToo bool) {
	for _, policy := range a.policies {
		must(a.t, os.MkdirAll(filepath.Join(a.disk, "kept", policy), 0o700))
		for _, path := range a.glob(policy + "/*.pcapng") {
			if name, unfinished := strings.CutPrefix(filepath.Base(path), "."); !unfinished || unfinishedToo {
				kept := filepath.Join(a.disk, "kept", policy, name)
				must(a.t, cmp.Or(os.RemoveAll(kept), os.Link(path, kept)))
			}
		}
	}
}

// frozenFolder stops the daemon until tamper, and chooses a policy's folder or the whole directory.
func (a *audit) frozenFolder() string {
	a.Freeze()
	a.keep(false)
	return filepath.Join(a.directory, []string{"", "rare"}[a.random.IntN(2)])
}

func (a *audit) tamper(err error) {
	must(a.t, err)
	a.Thaw()
	a.await("the folder to be back", func() bool { return len(a.glob("rare/incidents")) == 1 })
}

func (a *audit) health() int {
	code, _ := get(a.t, a.Do, "http://"+auditAddress+"/healthz")
	return code
}

func (a *audit) awaitHealth() {
	a.await("health", func() bool { a.send(); return a.health() == http.StatusOK })
}

// awaitLoss sends until the policies say that they cannot write.
func (a *audit) awaitLoss(policies ...string) {
	for _, policy := range policies {
		before := a.until(policy, "a status", func(policyStatus) bool { return true })
		a.until(policy, "counted loss", func(p policyStatus) bool { a.send(); return p.Error != "" && p.Dropped > before.Dropped })
	}
	if code := a.health(); code != http.StatusServiceUnavailable {
		a.t.Errorf("while frames are lost, health is %d", code)
	}
}

func (a *audit) holdsDisplacedFile() bool {
	a.Freeze()
	defer a.Thaw()
	handles, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", a.PID()))
	must(a.t, err)
	return slices.ContainsFunc(handles, func(handle string) bool {
		path, _ := os.Readlink(handle)
		return strings.HasSuffix(path, ".pcapng (deleted)") || strings.HasSuffix(path, ".pcapng") && strings.Contains(path, "/renamed/")
	})
}

func (a *audit) fillDisk() {
	filler := filepath.Join(a.disk, "filler")
	// One that was put back on the full disk would be deleted for room before it could be kept.
	a.await("the displaced files to be put back", func() bool { return !a.holdsDisplacedFile() })
	a.Freeze()
	a.keep(true)
	for _, path := range a.published("*/*.pcapng") { // The daemon would expect to gain room by deleting them.
		must(a.t, os.Remove(path))
	}
	fill(a.t, filler)
	a.Thaw()
	a.awaitLoss(a.policies...)
	a.Freeze()
	must(a.t, os.Remove(filler))
	a.Thaw()
	a.awaitHealth()
}

func (a *audit) blockFolder() {
	a.frozenFolder()
	folder := filepath.Join(a.directory, "rare")
	must(a.t, cmp.Or(os.RemoveAll(folder), os.WriteFile(folder, nil, 0o600)))
	a.Thaw()
	a.awaitLoss("rare")
	must(a.t, os.Remove(folder))
	a.awaitHealth()
}

// counts are the numbers that every place must agree on.
type counts struct {
	Written, Dropped int
	Missed           packet.Count
}

// awaitQuiet waits until the daemon has dealt with all that was sent, and returns each policy's counts.
func (a *audit) awaitQuiet() (last map[string]counts) {
	var since time.Time
	a.await("the counts to settle", func() bool {
		var s struct {
			Policies []struct {
				Name   string
				Queued int
				counts
			}
		}
		asked := time.Now()
		must(a.t, json.Unmarshal(a.ask("status", "--json"), &s))
		changed, now := false, map[string]counts{}
		for _, p := range s.Policies {
			now[p.Name], changed = p.counts, changed || p.Queued > 0 || p.counts != last[p.Name]
		}
		if last = now; changed || since.IsZero() {
			since = time.Now()
		}
		return asked.Sub(since) > time.Second
	})
	return last
}

func (a *audit) check() {
	status := a.awaitQuiet()
	_, page := get(a.t, a.Do, "http://"+auditAddress+"/metrics")
	incidents := map[string]string{}
	for _, policy := range a.policies {
		incidents[policy] = a.snapshot(policy).capture
	}
	a.Signal(syscall.SIGTERM)
	a.AwaitExit()
	if a.keep(false); strings.Contains(a.Stderr(), "DATA RACE") {
		a.t.Error("the race detector has found a race")
	}

	for _, policy := range a.policies {
		metric := func(name string) (n packet.Count) {
			if m := regexp.MustCompile(`rocecap_frames_` + name + `_total\{policy="` + policy + `"\} (\S+)`).FindStringSubmatch(page); m != nil {
				must(a.t, json.Unmarshal([]byte(m[1]), &n))
			}
			return n
		}
		a.want(policy+": the metrics", counts{int(metric("written").N), int(metric("dropped").N), metric("missed")}, status[policy])

		paths, err := filepath.Glob(filepath.Join(a.disk, "kept", policy, "*"))
		must(a.t, err)
		files := a.read(paths...)
		a.want(policy+": the files", files.counts, status[policy])
		a.checkAgainstSender(policy, "the files", files)

		// The incident spans the whole run, and the disk's troubles cost it nothing.
		in := a.read(incidents[policy])
		var doc struct {
			Frames, Dropped int
			Missed          packet.Count
			Analysis        analysis
		}
		must(a.t, json.Unmarshal(content(a.t, strings.TrimSuffix(incidents[policy], "pcapng")+"json"), &doc))
		a.want(policy+": the incident's JSON", counts{doc.Frames, doc.Dropped, doc.Missed}, in.counts)
		a.wantAnalysis(policy+": the incident's analysis", doc.Analysis, in.counts)
		byDisk := in.Written - status[policy].Written
		a.want(policy+": the incident", counts{in.Written - byDisk, in.Dropped + byDisk, in.Missed}, status[policy])
		a.checkAgainstSender(policy, "the incident", in)
		a.checkPlaces(policy, in)
		if !slices.IsSorted(in.numbers) {
			a.t.Errorf("%s: the incident's frames are not in the order in which they were sent", policy)
		}
		if in.Missed.Known == (a.source == "verbs") || byDisk <= 0 || in.Missed.Known && in.Dropped+int(in.Missed.N) == 0 {
			a.t.Errorf("%s: the mishaps did not show: the incident has %+v, and the disk cost %d", policy, in.counts, byDisk)
		}
	}
}

func (a *audit) want(what string, got, want counts) {
	a.t.Helper()
	if got != want {
		a.t.Errorf("%s: %+v, want %+v", what, got, want)
	}
}

type analysis struct {
	Frames         int
	CaptureDropped packet.Count `json:"capture_dropped"`
}

func (a *audit) wantAnalysis(what string, got analysis, c counts) {
	a.t.Helper()
	if want := (analysis{c.Written, c.Missed.Plus(packet.Exactly(uint64(c.Dropped)))}); got != want {
		a.t.Errorf("%s: %+v, want %+v", what, got, want)
	}
}

// record is what some files hold.
type record struct {
	counts
	// droppedBefore has the drop count of each frame, by its number.
	droppedBefore map[int]int
	numbers       []int
	gaps          []packet.Gap
}

var fileCounts = regexp.MustCompile(`counts rocecap=1 .*? dropped=(\d+) missed=(\w+)`)

// read also holds the files' counts against analyze.
func (a *audit) read(paths ...string) record {
	r := record{counts: counts{Missed: packet.Exactly(0)}, droppedBefore: map[int]int{}}
	var closed []string
	var inClosed int
	for _, path := range paths {
		data := content(a.t, path)
		frames, told := len(framesOf(a.t, path)), fileCounts.FindSubmatch(data)
		if frames == 0 && (told == nil || bytes.Contains(data, []byte(" error="))) {
			continue // The daemon discarded it, and only keep has saved it.
		}
		if r.Written += frames; told != nil { // On a full disk, the next file may have to tell.
			dropped, _ := strconv.Atoi(string(told[1]))
			missed, err := strconv.ParseUint(string(told[2]), 10, 64)
			r.Dropped, r.Missed = r.Dropped+dropped, r.Missed.Plus(packet.Count{N: missed, Known: err == nil})
			closed, inClosed = append(closed, path), inClosed+frames
		}
		r.readPlaces(a.t, path)
	}
	var got analysis
	cmd := exec.Command(lab.Binary(a.t), append([]string{"analyze", "--json"}, closed...)...)
	must(a.t, json.Unmarshal([]byte(proc.Run(a.t, proc.Here, cmd).Stdout()), &got))
	a.wantAnalysis("analyze in "+filepath.Dir(paths[0]), got, counts{inClosed, r.Dropped, r.Missed})
	return r
}

func (r *record) readPlaces(t *testing.T, path string) {
	t.Helper()
	in, err := capfile.Open([]string{path})
	must(t, err)
	f, err := in.Next()
	for p := new(roce.Packet); err == nil && p.Parse(f.Data); f, err = in.Next() {
		r.droppedBefore[int(p.PSN)], r.numbers = int(f.Dropped), append(r.numbers, int(p.PSN))
	}
	if !errors.Is(err, io.EOF) {
		t.Fatalf("%s has a frame that was not sent, or damage: %v", path, err)
	}
	r.gaps = append(r.gaps, in.Info().Gaps...)
	must(t, in.Close())
}

// wanted returns when each frame that the policy selects was sent, in order and by number.
func (a *audit) wanted(policy string) (numbers []int, times []interval) {
	times = a.sent()
	return slices.DeleteFunc(series(0, len(times)), func(n int) bool { return policy == "rare" && n%3 != 0 }), times
}

func (i interval) isIn(gaps []packet.Gap) bool {
	return slices.ContainsFunc(gaps, func(gap packet.Gap) bool { return gap.From <= i.to && i.from <= gap.To })
}

// checkAgainstSender wants each missing frame counted, unless no source was there to count it, and no other.
func (a *audit) checkAgainstSender(policy, what string, r record) {
	blind := slices.DeleteFunc(slices.Clone(r.gaps), func(gap packet.Gap) bool { return gap.Frames.Known || strings.Contains(gap.Reason, "was full") })
	numbers, times := a.wanted(policy)
	var missing, unseen int
	for _, n := range numbers {
		if _, found := r.droppedBefore[n]; !found {
			if missing++; times[n].isIn(blind) {
				unseen++
			}
		}
	}
	// Missed frames are those of all filters.
	least, most := r.Dropped, r.Dropped+int(r.Missed.N)+unseen
	if policy == "all" {
		least += int(r.Missed.N)
	}
	if missing < least || missing > most || len(numbers)-missing != r.Written {
		a.t.Errorf("%s: %s: of %d frames sent, %d are missing, %d of them while the source was blind, but the counts are %+v",
			policy, what, len(numbers), missing, unseen, r.counts)
	}
}

// checkPlaces wants each missing frame inside a gap, or in the drop count of the frame after it.
func (a *audit) checkPlaces(policy string, r record) {
	numbers, times := a.wanted(policy)
	var missing, unmarked int
	for _, n := range numbers {
		dropped, found := r.droppedBefore[n]
		if !found {
			if missing++; !times[n].isIn(r.gaps) {
				unmarked++
			}
			continue
		}
		if dropped < unmarked || dropped > missing {
			a.t.Errorf("%s: frame %d has a drop count of %d, after %d missing frames of which %d are in no gap", policy, n, dropped, missing, unmarked)
		}
		missing, unmarked = 0, 0
	}
	if unmarked > 0 {
		a.t.Errorf("%s: %d frames after the last are in no gap: %+v", policy, unmarked, r.gaps)
	}
}
