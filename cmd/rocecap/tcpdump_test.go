package main

import (
	"os"
	"strings"
	"testing"
)

func TestImpliedCommand(t *testing.T) {
	for typed, want := range map[string]string{
		"-nni eth0 op read": "capture", "-D": "capture", "-s0 -i demo": "capture", "-v -i eth0": "capture", "-w -r -i eth0": "capture", "-ieth-r": "capture",
		"-r f": "read", "-nr demo": "read", "-nn --json -r f nak": "read", "capture -c 5 -nr f": "read", "capture -i eth0 -- -r": "capture",
		"-h": "-h", "-v": "-v", "--version": "--version", "--help capture": "--help", "--json=true devices": "--json=true", "analyze -r f": "analyze",
	} {
		if got := impliedCommand(strings.Fields(typed))[0]; got != want {
			t.Errorf("%s: got %s, want %s", typed, got, want)
		}
	}
}

func TestSplitFilter(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"src", "cm", "f"} {
		if err := os.Mkdir(name, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	// A "|" is where the filter starts.
	for _, typed := range []string{
		"f |nak", "a.pcap b.pcap |qpn 0x12", "f |src 192.0.2.1", "f |qnp 18", "- |!cm", "f |qpn @list.gz", "f |tcp port 80",
		"f cm|", "f typo|", "f day2 day3|", "f nak.pcap|", "f src typo.pcap|", "nak|", "f typo |nak",
	} {
		files, words, _ := strings.Cut(typed, "|")
		paths, filter := splitFilter(nil, strings.Fields(files+" "+words))
		if strings.Join(paths, " ") != strings.TrimSpace(files) || strings.Join(filter, " ") != words {
			t.Errorf("%s: got the files %q and the filter %q", typed, paths, filter)
		}
	}
	if paths, filter := splitFilter([]string{"f"}, []string{"b.pcap", "cm"}); len(paths) != 2 || len(filter) != 1 {
		t.Errorf("after -r, got the files %q and the filter %q", paths, filter)
	}
}

func TestFileSizes(t *testing.T) {
	for typed, want := range map[string]int64{"1": 1e6, "100": 1e8, "0.5": 5e5, "1M": 1 << 20, "64k": 64 << 10, "0": 0, "-1": 0, "x": 0, "1e3": 0, "": 0, "2000000000": 0} {
		if got, err := parseFileSize(typed); (err == nil) != (want > 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v", typed, got, err)
		}
	}
}
