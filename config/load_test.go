package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadText(t *testing.T, name, text string) (*Config, error) {
	t.Helper()
	return Load(write(t, filepath.Join(t.TempDir(), name), text))
}

func expect(t *testing.T, name, text string, want *Config) {
	t.Helper()
	if got, err := loadText(t, name, text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s: %v\n got %+v\nwant %+v", name, err, got, want)
	}
}

func TestStoredFileHoweverItIsSaved(t *testing.T) {
	want := &Config{
		Version: 1, Directory: "/srv/rocecap", DiskBudget: 20 << 30, MinFree: Free{Percent: 7.5},
		Socket: "/run/rocecap/other.sock", Metrics: "127.0.0.1:9791", PollInterval: 250 * time.Millisecond, PollsIdlePorts: true,
		Policies: []Policy{{
			Name: "storage", Devices: []string{"mlx5_0:1"}, Source: "verbs", Buffer: 32 << 20, OnTrigger: true, MaxRate: 40e9,
			Filter: must(filter.Parse("gid 192.0.2.0/24")), Snap: 128,
			Recorder: &Recorder{256 << 20, 90 * time.Second, 3 * time.Second, 0},
			Triggers: []Trigger{
				{Counter: "qp-errors", Increase: 1, Cooldown: 5 * time.Minute},
				{Counter: "packet_seq_err", Increase: 100, Within: time.Second, Cooldown: time.Minute},
			},
			OnIncident: []string{"/usr/local/bin/page-me", "--team", "storage"}, OnIncidentTimeout: 10 * time.Second,
		}, {
			Name: "fabric", Interface: "eth2", Source: "auto", Mirror: true, Force: true, Filter: &filter.Filter{}, Snap: packet.SnapHeaders,
			Record:   &Record{128 << 20, 10 * time.Minute, 48 * time.Hour, true},
			Recorder: &Recorder{192 << 20, time.Minute, 2 * time.Second, 0},
			Triggers: []Trigger{
				{Frame: must(filter.Parse("nak or rnr")), Cooldown: time.Minute},
				{Event: "stall", Cooldown: time.Minute},
			},
			OnIncidentTimeout: 30 * time.Second,
		}},
	}
	text := string(must(os.ReadFile("../testdata/formats/config-v1.yaml")))
	for name, saved := range map[string]string{
		"plain.yaml":   text,
		"windows.YML":  "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n"),
		"utf16.yaml":   must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)),
		"markers.conf": "---\n" + text + "---",
		"typed.yaml": strings.NewReplacer("20GiB", "20 gb", "100", "0100", "true", "Yes", "2d", "1 day 24h",
			"40Gb/s", "5GB/s", "directory", "Directory", "snap: 128", `snap: "128"`).Replace(text),
	} {
		expect(t, name, saved, want)
	}
}

func TestDefaultsInEachFormat(t *testing.T) {
	want := &Config{
		Version: 1, Directory: "/var/lib/rocecap", DiskBudget: 10 << 30, MinFree: Free{Percent: 5},
		Socket: "/run/rocecap/control.sock", PollInterval: 100 * time.Millisecond,
	}
	base := Policy{Devices: []string{"auto"}, Source: "auto", Filter: &filter.Filter{}, Snap: packet.SnapHeaders, OnIncidentTimeout: 30 * time.Second}
	first, second := base, base
	first.Name, first.Record = "010", &Record{RotateSize: 256 << 20, RotateEvery: 5 * time.Minute}
	second.Name, second.Recorder = "no", &Recorder{192 << 20, time.Minute, 2 * time.Second, 0}
	second.Budgeted = true
	second.Triggers = []Trigger{{Counter: "loss", Increase: 9007199254740993, Cooldown: time.Minute}}
	want.Policies = []Policy{first, second}
	for format, text := range map[string]string{
		"yaml": "policies:\n- {name: 010, device: &d auto, record: {compress: off}}\n" +
			"- {<<: {name: x, device: *d}, name: no, triggers: [{counter: loss, increase: 9007199254740993}]}",
		"json": `{"policies": [{"name": "010", "device": "auto", "record": {}},
			{"name": "no", "device": "auto", "triggers": [{"counter": "loss", "increase": 9007199254740993}]}]}`,
		"toml": "[[policies]]\nname = '010'\ndevice = 'auto'\nrecord.compress = false\n[[policies]]\nname = 'no'\ndevice = 'auto'\n" +
			"recorder = {after = '2s'}\non_incident = [ # none\n]\n[[policies.triggers]]\ncounter = 'loss'\nincrease = 9_007_199_254_740_993",
	} {
		expect(t, "c."+format, text, want)
		expect(t, format+".conf", text, want)
	}
}

func TestHookArgumentsAreAsTyped(t *testing.T) {
	want := []string{"/bin/x", "😀\u2028\t\x7f", `": \`, "null", "0.5", "2.0", "-3", "true", "2026-01-31"}
	for name, text := range map[string]string{
		"c.json": "\t{\n\t\"policies\"\n\t:[{\"name\":\"a\",\"device\":\"auto\",\"on_incident\":\n" +
			`["\/bin\/x", "\ud83d\ude00` + "\u2028\\t\x7f" + `", "\": \\", "null", 0.5, 2.0, -3, true, "2026-01-31"]}]}`,
		"c.toml": "[[policies]]\nname='a'\ndevice='auto'\n" + `on_incident=['/bin/x', "😀\u2028\t\u007f", '": \', 'null', 0.5,2.0, -3, true, 2026-01-31]`,
	} {
		if got := must(loadText(t, name, text)).Policies[0].OnIncident; !slices.Equal(got, want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestListFilesAreBesideTheConfiguration(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "it's (here)")
	if err := os.Mkdir(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(folder, "qpns"), "18\n")
	write(t, filepath.Join(folder, "more qpns"), "19\n")
	c := must(Load(write(t, filepath.Join(folder, "c.yaml"), "policies:\n- name: a\n  device: auto\n  filter: (qpn 17,@qpns,@\"more qpns\")")))
	if got := c.Policies[0].Filter; !got.Equal(must(filter.Parse("qpn 17-19"))) {
		t.Errorf("the filter is %v", got)
	}
}

func TestExamples(t *testing.T) {
	paths := must(filepath.Glob("../examples/*.yaml"))
	if len(paths) < 4 {
		t.Fatalf("found only %v", paths)
	}
	for _, path := range paths {
		if c, err := Load(path); err != nil {
			t.Error(err)
		} else if len(c.Warnings) > 0 {
			t.Error(c.Warnings)
		}
	}
}

func TestSummaryCountsASharedBufferOnce(t *testing.T) {
	for name, want := range map[string]string{
		"storage": "256 MiB of history and 48 MiB of capture buffers",
		"gpu":     "256 MiB of history and 48 MiB of capture buffers",
		"mirror":  "1 GiB of history and 256 MiB of capture buffers",
	} {
		if got := must(Load("../examples/" + name + ".yaml")).Summary(Host{}); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", name, want, got)
		}
	}
}

func TestSummaryGivesTheMemoryOfEachPort(t *testing.T) {
	c := must(loadText(t, "c.yaml", "policies: [{name: a, device: all}, {name: b, device: [x, y], source: none}, {name: c, device: x, buffer: 8MiB, record: {}}]"))
	got := c.Summary(Host{Ports: map[string][]string{"a": {"x", "y", "z"}}})
	for _, want := range []string{"578 MiB of history and 104 MiB of capture", "201 MiB for x", "241 MiB for y", "240 MiB for z", "682 MiB in all"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestDevicesAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"ALL": "all", "mlx5_*": "mlx5_*", "mlx5_[0,2]": "mlx5_[0,2]", "'mlx5_?:1'": "mlx5_?:1", "'*'": "*",
		"mlx5_0,mlx5_1:2": "mlx5_0 mlx5_1:2", "mlx5_0 , mlx5_1,": "mlx5_0 mlx5_1", "[mlx5_0, 'bnxt_re*']": "mlx5_0 bnxt_re*",
		"\n    - mlx5_0\n    - mlx5_1:1": "mlx5_0 mlx5_1:1",
		"al":                             `mistake: did you mean "all"`, "[]": "mistake: lists 0 devices", "mlx5_[0": "mistake: is not an RDMA device",
		"mlx5_[0-11]": "mistake: one character", "all\n  mirror: true": "mistake: name each port", "mlx5_*\n  force: yes": "mistake: name each port",
		"mlx5_{0..7}": "mistake: a glob like", "mlx5_0 mlx5_1": "mistake: is not an RDMA device", "[mlx5_0: 1]": "mistake: no space after the colon",
	} {
		c, err := loadText(t, "c.yaml", "policies:\n- name: a\n  device: "+typed)
		if mistake, is := strings.CutPrefix(want, "mistake: "); is {
			if err == nil || !strings.Contains(err.Error(), mistake) {
				t.Errorf("%q gave %v", typed, err)
			}
		} else if err != nil || strings.Join(c.Policies[0].Devices, " ") != want {
			t.Errorf("%q gave %+v, %v", typed, c, err)
		}
	}
}

func TestManual(t *testing.T) {
	manual := string(must(os.ReadFile("../docs/configuration.md")))
	snippets := regexp.MustCompile("(?s)```(yaml|toml|json)\n(.*?)```").FindAllStringSubmatch(manual, -1)
	if len(snippets) < 3 {
		t.Errorf("found %d snippets", len(snippets))
	}
	for _, snippet := range snippets {
		if c, err := loadText(t, "c."+snippet[1], snippet[2]); err != nil {
			t.Error(err)
		} else if len(c.Warnings) > 0 {
			t.Error(c.Warnings)
		}
	}
	for _, word := range slices.Concat(topKeys, policyKeys, recordKeys, recorderKeys, triggerKeys, sources, events, counterClasses) {
		if !strings.Contains(manual, "`"+word+"`") {
			t.Errorf("the manual lacks %s", word)
		}
	}
	defaults := maps.Clone(topDefaults)
	defaults["poll_interval"] = defaultPoll.String()
	for key, value := range defaults {
		if row := fmt.Sprintf("| `%s` | `%s` |", key, value); !strings.Contains(manual, row) {
			t.Errorf("the manual lacks %s", row)
		}
	}
}
