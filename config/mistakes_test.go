package config

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

// policy ends on line 3.
const policy = "policies:\n- name: a\n  device: mlx5_0\n"

func policies(n int) string {
	text := "policies:\n"
	for i := range n {
		text += fmt.Sprintf("- {name: p%d, device: auto, filter: qpn %d}\n", i, i)
	}
	return text
}

func TestEachMistakeIsReportedOnce(t *testing.T) {
	bomb := "a0: &a0 [x,x,x,x,x,x,x,x,x]\n"
	for i := 1; i < 7; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, c := range [][2]string{
		{"# nothing", "the file is empty"},
		{"- a", "holds a list"},
		{"version: 1", "no policy"},
		{"version: 2\nnovelty: 1", ":1: version: the file is of version 2"},
		{"polices: []", `:1: polices: unknown key; did you mean "policies"?`},
		{"policies:\n  a: {device: auto}", ":1: policies: is a group of keys, but must be a list"},
		{"policies: [a]", "policies[0]: is a single value"},
		{"policies: [{device: auto}]", "policies[0].name: is missing"},
		{"policies: [{name: a}]", "policies[0].device: is missing"},
		{"policies: [{name: ../a, device: auto}]", "cannot name a folder"},
		{"policies: [{name: a, device: 'mlx5_0:0'}]", "not an RDMA device"},
		{"policies: [{name: a, device: auto.}]", `did you mean "auto"?`},
		{policies(33), "the limit is 32"},
		{bomb, "too many values"},
		{"a: &a [*a]", "contains itself"},
		{policy + "---\n" + policy, ":4: a second YAML document"},
		{policy + "\tsnap: full", ":4: this line is indented with a tab"},
		{policy + "- {name: A, device: auto}", ":4: policies[1].name: an earlier policy"},
		{policy + "- {name: b, device: mlx5_0, mirror: on}", "policies[1].mirror: differs"},
		{policy + "socket: /a\nSocket: /b", ":5: socket: given twice, first on line 4"},
		{policy + "socket: /" + strings.Repeat("a", 107), "108 bytes"},
		{policy + "directory: ~/x", "not an absolute path"},
		{policy + "min_free: 5", "like 5%"},
		{policy + "min_free: 100%", "like 5%"},
		{policy + "metrics: 9791", "not an address and port"},
		{policy + "\"\\e[2J\": 1", `\x1b[2J: unknown key`},
		{policy + "  snap:\u00a0full", ":4: the colon is followed by a no-break"},
		{"```yaml\n" + policy + "```", ":1: not valid YAML: found character that cannot start any token: put a value that starts with @, % or ` in quotes, and remove"},
		{policy + "  triggers: [{counter: ｌｏｓｓ}]", "not a counter"},
		{policy + "  keep: 1d", "it belongs under record"},
		{policy + "  record.keep: 1d", "a dot does not nest"},
		{policy + "  record:", ":4: policies[0].record: has no value"},
		{policy + "  filter: ~", "filter: has no value"},
		{policy + "  filter: 0x12", "policies[0].filter: "},
		{policy + "  filter: !nak", "as a tag"},
		{policy + "  interface: eth0", "not both"},
		{policy + "  snap: header", `did you mean "headers"?`},
		{policy + "  source: afxdp", "add mirror: true"},
		{policy + "  source: verbs\n  mirror: true", "not a mirror's"},
		{policy + "  arm: on-trigger", "needs a counter trigger"},
		{policy + "  max_rate: 40", "not a rate with a unit"},
		{policy + "  recorder: {memory: 256}", "as in 256MiB"},
		{policy + "  recorder: {before: 60}", "recorder.before: 60 has no unit"},
		{policy + "  recorder: {before: 1:30}", `"1:30" is not a duration`},
		{policy + "  record: {keep: 1M}", "not a duration"},
		{policy + "  record: {keep: 99999999999999d}", "too long"},
		{policy + "  record: {rotate_size: 11G}", "does not fit"},
		{policy + "  triggers: [{counter: qp_errors}]", `did you mean "qp-errors"?`},
		{policy + "  triggers: [{counter: '[a'}]", "not a counter"},
		{policy + "  triggers: [{counter: loss, increase: 1.5}]", "not a count"},
		{policy + "  triggers: [{counter: loss, increase: 0x10}]", "not a count"},
		{policy + "  triggers: [{counter: loss, event: stall}]", "only one of"},
		{policy + "  triggers: [{cooldown: 1s}]", "triggers[0]: needs one of"},
		{policy + "  triggers: [{event: stall, within: 1s}]", "only to a counter"},
		{policy + "  triggers: [{frame: ''}]", "every frame"},
		{policy + "  on_incident: /bin/page me", "must be a list"},
		{policy + "  on_incident: [page]", "on_incident[0]: \"page\" is not an absolute path"},
		{"{\"policies\": [],\n}", ":2: not valid JSON"},
		{"{\"policies\": [{\"name\": \"a\", \"device\": \"auto\",\n\"name\": \"b\"}]}", ":2: policies[0].name: given twice"},
		{"[[policies]]\nname = a", ":2: not valid TOML"},
		{"[[policies]]\nname = 'a'\nname = 'b'", "not valid TOML"},
		{"[[policies]]\nname = 'a'\ndevice = 'auto'\n[policies.record]\nkep = '1d'", `c: policies[0].record.kep: unknown key; did you mean "keep"?`},
		{"[[policies]]\nname = 'a'\nName = 'b'\ndevice = 'auto'", `policies[0].name: given twice, as "Name" and "name"`},
		{"[[policies]]\nname = 'a'\ndevice = 'auto'\n'record.keep' = '1d'", "a dot does not nest"},
		{"[[policies]]\nname = 1.10\ndevice = 'auto'", "name: TOML reads the value as 1.1: write that, or put"},
		{"[[policies]]\nname = 'a'\ndevice = 'auto'\ntriggers = [{counter = 'loss', increase = 0x10}]", "increase: TOML reads the value as 16"},
		{`{"policies": [{"name": "a", "device": "auto", "record": null}]}`, ":1: policies[0].record: has no value"},
	} {
		if _, err := loadText(t, "c", c[0]); err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200s\n got %v\nwant one line with %s", c[0], err, c[1])
		}
	}
	if _, err := loadText(t, "c", policies(32)); err != nil {
		t.Error(err)
	}
}

func TestAllMistakesAtOnceInOrder(t *testing.T) {
	_, err := loadText(t, "c", policy+"  snapp: full\n  filter: qpn\n  recorder: {after: 2}\ndisk_budget: lots\n")
	lines := strings.Split(fmt.Sprint(err), "\n")
	want := []string{":4: policies[0].snapp:", ":5: policies[0].filter:", ":6: policies[0].recorder.after:", ":7: disk_budget:"}
	if len(lines) != len(want) {
		t.Fatal(err)
	}
	for i, line := range lines {
		if !strings.Contains(line, want[i]) {
			t.Errorf("%q lacks %q", line, want[i])
		}
	}
}

func TestWarnings(t *testing.T) {
	for tail, want := range map[string]string{
		"metrics: :9791":                             "anyone who can reach",
		"  record: {rotate_size: 6G}":                "leaves little",
		"  record: {}\n  on_incident: [/bin/true]":   "never runs",
		"  on_incident: [/bin/page me]":              "commas between arguments",
		"  triggers: [{counter: loss, within: 5ms}]": "shorter than the poll_interval",
	} {
		if got := must(loadText(t, "c", policy+tail)).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%s: got %q, want %q", tail, got, want)
		}
	}
}

func TestRates(t *testing.T) {
	for text, want := range map[string]float64{
		"40Gb/s": 40e9, "40Gbit": 40e9, "40 gbps": 40e9, "40G": 40e9, "5GB/s": 40e9, "2.5 Mbit/s": 2.5e6, "1KiB/s": 8192, "1 Mbyte/s": 8e6, "0": 0,
	} {
		if got, err := parseRate(text); got != want || err != nil {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
}

func TestDamagedFilesLoadWholeOrAreRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const marks = "\n\t :-[]{}&*!\"'=.,#0<"
	for format, text := range map[string]string{
		"yaml": string(must(os.ReadFile("../testdata/formats/config-v1.yaml"))),
		"toml": "[[policies]]\nname = 'a'\ndevice = 'auto'\nrecord.keep = '1d'\ntriggers = [{event = 'stall'}]\n[policies.recorder]\n",
		"json": `{"policies": [{"name": "a", "device": "auto", "record": {}, "triggers": [{"event": "stall"}]}]}`,
	} {
		path := t.TempDir() + "/c." + format
		for range 300 {
			damaged := []byte(text)
			damaged[random.IntN(len(damaged))] = marks[random.IntN(len(marks))]
			c, err := Load(write(t, path, string(damaged)))
			if err != nil {
				continue
			}
			for _, p := range c.Policies {
				if p.Name == "" || p.Target() == "" || p.Filter == nil || (p.Record == nil && p.Recorder == nil) {
					t.Fatalf("%s\ngave %+v", damaged, p)
				}
			}
		}
	}
}
