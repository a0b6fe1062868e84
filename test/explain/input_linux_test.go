package explain

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestWaysToNameAnIncident(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	in := h.incident(simulate(monday, blackHole(1, 1)))
	h.incident(simulate(monday.Add(time.Minute), blackHole(2, 1)))
	for _, name := range []string{in.ID, " " + in.ID + "\n", in.ID[:13], in.ID[len(in.ID)-8:], in.Path, in.JSONPath, filepath.Base(in.Path)} {
		if a := h.ask(name).is("incident", in.ID); a.Verdict != in.Verdict {
			t.Errorf("%s gives %q, and the incident has %q", name, a.Verdict, in.Verdict)
		}
	}
	answerOf(t, proc.Run(t, proc.Here, command(t, "", in.Path, "--json"))).is("incident", in.ID)
}

func TestAPolicysFolderServesAsTheDirectory(t *testing.T) {
	t.Parallel()
	in := newHost(t).incident(simulate(monday, blackHole(1, 1)))
	for _, folder := range []string{filepath.Dir(in.Path), filepath.Dir(filepath.Dir(in.Path))} {
		answerOf(t, proc.Run(t, proc.Here, command(t, "", "--directory", folder, "--json"))).is("incident", in.ID)
	}
}

func TestALogOnStdinIsReadBesideATime(t *testing.T) {
	t.Parallel()
	h, o := newHost(t), simulate(monday, blackHole(1, 3))
	id := h.incident(o).ID
	for _, q := range o.failed {
		answerOf(t, h.run(nccl(q, 12), "--at", "2025-03-03 12:00", "--json")).is("incident", id).about(q)
	}
}

func TestZonesThatAreNotKnownAreNamed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	a := h.ask("Mon 2025-03-03 13:00:00 CET gpu1 kernel: nvme nvme0: I/O 2 QID 1 timeout")
	a.says(a.Notes, "CET is not the local zone").says([]string{a.json}, `"host":"gpu1"`)
	cmd := command(t, "", "--directory", h.directory)
	cmd.Env = append(cmd.Env, "TZ=Europe/Berln")
	a.says([]string{proc.Run(t, proc.Here, cmd).Stderr()}, "times are in UTC")
}

func TestMistakes(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	in := h.incident(simulate(monday, blackHole(1, 1)))
	h.incident(simulate(monday.Add(time.Minute), blackHole(2, 1)))
	log := writeFile(t, "job.log", "cq completion failed status 12\n")
	for _, c := range []struct {
		status int
		says   string
		args   []string
	}{
		{1, "2 start so", []string{in.ID[:9]}},
		{1, "no incident", []string{"20200101T000000.000000000Z-00000000"}},
		{2, "is no file", []string{"no-such.log"}},
		{2, "has no error of NCCL", []string{writeFile(t, "quiet.log", "all is well\n")}},
		{2, "these are 2 files", []string{log, log}},
		{2, "is a folder", []string{h.directory}},
		{2, "rocecap analyze", []string{testenv.SoftRoCE(t)[0]}},
		{2, "not a time", []string{"--at", "teatime"}},
		{2, "leave out --at", []string{in.ID, "--at", "10m"}},
		{2, "would overwrite", []string{log, "--html", log}},
		{2, "would overwrite", []string{"--html", in.Path}},
		{2, "would overwrite", []string{in.Path, "--html", in.JSONPath}},
	} {
		if p := h.run("", c.args...); p.AwaitExit() != c.status || !strings.Contains(p.Stderr(), c.says) || p.Stdout() != "" {
			t.Errorf("%q gives %d, %q and %q", c.args, p.AwaitExit(), p.Stdout(), p.Stderr())
		}
	}
	if p := proc.Run(t, proc.Here, command(t, "", "--directory", filepath.Join(h.directory, "absent"))); p.AwaitExit() != 1 || !strings.Contains(p.Stderr(), "--directory") {
		t.Errorf("a missing directory gives %d and %q", p.AwaitExit(), p.Stderr())
	}
	newHost(t).ask().is("nothing", "")
}

func TestTextAndPage(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o := simulate(monday, blackHole(1, 2))
	q := o.failed[1]
	o.QPs[q.PID-1000].Command = "<b>\x1b[2J"
	in, page := h.incident(o), filepath.Join(t.TempDir(), "page.html")
	cmd := command(t, "", ucx(monday.Add(9*time.Hour), q, ""), "--directory", h.directory, "--html", page)
	cmd.Env = append(cmd.Env, "TZ=Asia/Tokyo")
	p := proc.Run(t, proc.Here, cmd)
	p.WantExit(0)
	rest := p.Stdout()
	for _, part := range []string{"Understood: ucx", "21:00:00", "error: ", "connected", "healthy", "first sign", "failure", "exit", in.ID, "JST", "both QPNs"} {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is not next in\n%s", part, p.Stdout())
		}
	}
	written, err := os.ReadFile(page)
	must(t, err)
	if out := p.Stdout(); strings.Contains(out, "UTC") || strings.Contains(out, "\x1b") || strings.Contains(out, "zone is taken") {
		t.Errorf("the text is\n%s", out)
	}
	if html := string(written); !strings.Contains(html, "Understood: ucx") || !strings.Contains(html, "&lt;b&gt;") || strings.Contains(html, "<b>\\x1b") {
		t.Error("the page lacks the question, or does not escape the process's name")
	}
}

func TestIncidentsThatLackAPart(t *testing.T) {
	t.Parallel()
	abridge := func(t *testing.T, path string) {
		data, err := os.ReadFile(path)
		must(t, err)
		var doc map[string]json.RawMessage
		must(t, json.Unmarshal(data, &doc))
		short := map[string]json.RawMessage{"abridged": []byte("true"), "analysis": []byte("null"), "span": []byte("null")}
		for _, key := range []string{"schema", "id", "policy", "host", "time", "trigger", "verdict", "severity"} {
			short[key] = doc[key]
		}
		data, err = json.Marshal(short)
		must(t, err)
		must(t, os.WriteFile(path, data, 0o600))
	}
	o := simulate(monday, blackHole(1, 2))
	for name, harm := range map[string]func(t *testing.T, capture, document string){
		"capture gone":    func(t *testing.T, capture, _ string) { must(t, os.Remove(capture)) },
		"capture emptied": func(t *testing.T, capture, _ string) { must(t, os.Truncate(capture, 0)) },
		"abridged":        func(t *testing.T, _, document string) { abridge(t, document) },
		"JSON cut short":  func(t *testing.T, _, document string) { must(t, os.Truncate(document, 3000)) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			in := h.incident(o)
			harm(t, in.Path, in.JSONPath)
			if a := h.ask(in.ID).is("incident", in.ID); a.Verdict != in.Verdict {
				t.Errorf("the verdict is %q, and was %q", a.Verdict, in.Verdict)
			}
			for _, q := range o.failed {
				if a := h.ask(ucx(undated, q, "")).is("incident", in.ID).about(q); a.Story == nil || a.Story.Steps[0].Stage != "connected" {
					t.Errorf("no story in %s", a.json)
				}
			}
		})
	}
	h := newHost(t)
	o = simulate(monday, blackHole(1, 1))
	in := h.incident(o)
	abridge(t, in.JSONPath)
	must(t, os.Remove(in.Path))
	a := h.ask(ucx(monday, o.failed[0], "")).is("incident", in.ID).about(o.failed[0])
	a.says(a.Notes, "Only the incident's verdict is left")
	h.ask(ucx(monday, o.QPs[1], "")).is("nothing", "")
}

func TestTheDirectoryOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	h := &host{t: t, directory: filepath.Join(testenv.RepoDir(t), "testdata/formats/directory-v1")}
	const id = "20261225T113157.759425973Z-096d9b50"
	a := h.ask("host:186:190 [0] NCCL WARN NET/IB : Got completion from peer 192.0.2.2<5> with error 12, opcode 0, len 0, vendor err 129").is("incident", id)
	a.says([]string{a.Verdict}, "trainer, pid 186").says(a.Reasons, "the pid", "the socket address", "the host")
	h.ask("--at", "2026-12-25 11:31:57").is("incident", id)
}
