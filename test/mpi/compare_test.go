package mpi

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rocecap(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.Binary(t), args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	must(t, err)
	return string(out)
}

// message is a send of the job's own. Those of collectives have negative tags, and Open MPI 5 uses a large one to make a communicator.
type message struct {
	Communicator, From, To, Tag, Bytes int
	Synchronous                        bool
}

func (m message) isJobs() bool { return m.Tag >= 0 && m.Tag < 1000 }

func sorted(messages []message) []string {
	var lines []string
	for _, m := range messages {
		if m.isJobs() {
			lines = append(lines, fmt.Sprintf("%+v", m))
		}
	}
	slices.Sort(lines)
	return lines
}

func printedBy(t *testing.T, output string) (sent []message) {
	for line := range strings.Lines(output) {
		var m message
		var kind string
		_, err := fmt.Sscanf(line, "sent %d %d %d %d %d %s", &m.Communicator, &m.From, &m.To, &m.Tag, &m.Bytes, &kind)
		must(t, err)
		m.Synchronous = kind == "synchronous"
		sent = append(sent, m)
	}
	if len(sent) < 60 {
		t.Fatalf("the job printed only:\n%s", output)
	}
	return sent
}

type pair struct {
	Communicator    int
	From, To        *int
	Messages, Bytes int
	Undecoded       bool
}

type summary struct {
	Messages int
	Assumed  bool `json:"library_assumed"`
	Pairs    []pair
	First    []message `json:"first_messages"`
	Notes    []string
}

func analyze(t *testing.T, path string) summary {
	var report struct{ MPI summary }
	must(t, json.Unmarshal([]byte(rocecap(t, "analyze", "--mpi", "--json", path)), &report))
	return report.MPI
}

func plugin(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "ompi.lua")
	must(t, os.WriteFile(path, []byte(rocecap(t, "extcap", "plugin")), 0o600))
	return "lua_script:" + path
}

// dissected returns the messages that tshark shows. A receiver's rank that it does not show is -1.
func dissected(t *testing.T, path string, flags ...string) (messages []message) {
	script := plugin(t)
	if faults := testenv.Tshark(t, append(flags, "-X", script, "-r", path, "-Y", "_ws.lua.error || ompi && _ws.malformed")...); faults != "" {
		t.Errorf("the dissector failed:\n%s", faults)
	}
	for line := range strings.Lines(testenv.Tshark(t, append(flags, "-X", script, "-r", path, "-Y", "ompi.tag", "-O", "ompi")...)) {
		name, value, _ := strings.Cut(strings.Trim(line, " []\n"), ": ")
		if name == "Communicator" {
			messages = append(messages, message{To: -1})
		} else if len(messages) == 0 {
			continue
		}
		m := &messages[len(messages)-1]
		m.Synchronous = m.Synchronous || name == "Synchronous"
		if field := map[string]*int{"Communicator": &m.Communicator, "Source rank": &m.From, "Destination rank": &m.To, "Tag": &m.Tag, "Message size": &m.Bytes}[name]; field != nil {
			_, err := fmt.Sscan(value, field)
			must(t, err)
		}
	}
	return messages
}

// agree wants the job, analyze and tshark to tell of the same messages.
func agree(t *testing.T, path, output string) {
	t.Helper()
	sent, s := printedBy(t, output), analyze(t, path)
	if got, want := sorted(s.First), sorted(sent); !slices.Equal(got, want) || s.Messages != len(s.First) || s.Assumed {
		t.Errorf("analyze gives %d messages, with notes %q:\n%s\nThe job sent:\n%s", s.Messages, s.Notes, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	for _, p := range s.Pairs {
		var messages, bytes int
		for _, m := range s.First {
			if p.To != nil && m.Communicator == p.Communicator && m.From == *p.From && m.To == *p.To {
				messages, bytes = messages+1, bytes+m.Bytes
			}
		}
		if p.Messages != messages || p.Bytes != bytes {
			t.Errorf("the pair %+v has %d messages of %d bytes in the list", p, messages, bytes)
		}
	}
	for _, flags := range [][]string{nil, {"-2"}} {
		shown := dissected(t, path, flags...)
		for i, m := range shown {
			if m.To >= 0 {
				continue
			}
			// Each rank sends to one other in each communicator.
			if at := slices.IndexFunc(sent, func(o message) bool { return o.Communicator == m.Communicator && o.From == m.From }); at >= 0 {
				shown[i].To = sent[at].To
			}
		}
		if got, want := sorted(shown), sorted(sent); !slices.Equal(got, want) || len(shown) != s.Messages {
			t.Errorf("tshark %s shows %d messages, and analyze %d:\n%s\nThe job sent:\n%s", flags, len(shown), s.Messages, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestOpenMPI5(t *testing.T) {
	for _, name := range []string{"5.0-tcp", "5.0-tcp-sessions", "5.0-ucx"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := os.ReadFile("testdata/" + name + ".txt")
			must(t, err)
			agree(t, "testdata/"+name+".pcap.zst", string(output))
		})
	}
}

func TestMPICHGetsNoRanksOrTags(t *testing.T) {
	const path = "testdata/mpich-ucx.pcap.zst"
	if s := analyze(t, path); s.Messages+len(s.Pairs) > 0 || !strings.Contains(strings.Join(s.Notes, " "), "Another library") {
		t.Errorf("analyze gives %+v", s)
	}
	if shown := dissected(t, path); len(shown) > 0 {
		t.Errorf("tshark shows %+v", shown)
	}
}

func TestOneHostsViewOfARing(t *testing.T) {
	path := filepath.Join(testenv.RepoDir(t), "testdata", "cases", "mpi-ring.pcapng.zst")
	var got []string
	s := analyze(t, path)
	for _, p := range s.Pairs {
		if p.To != nil {
			got = append(got, fmt.Sprint(*p.From, *p.To))
		}
	}
	if shown := dissected(t, path); !slices.Equal(got, []string{"0 1", "2 0"}) || !s.Assumed || len(shown) != s.Messages {
		t.Errorf("the pairs are %q of %+v, and tshark shows %d messages", got, s, len(shown))
	}
}

func TestTheDissectorLeavesOtherRDMAAlone(t *testing.T) {
	script, paths := plugin(t), testenv.SoftRoCE(t)
	merged := filepath.Join(t.TempDir(), "all.pcapng")
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.Contains(filepath.Base(path), "mpi") })
	rocecap(t, append([]string{"read", "-w", merged}, paths...)...)
	// A package and a user may both have installed it.
	if shown := testenv.Tshark(t, "-X", script, "-X", plugin(t), "-r", merged, "-Y", "ompi || _ws.lua.error"); shown != "" {
		t.Errorf("it claims:\n%s", shown)
	}
}
