package store

import (
	"os"
	"strings"
	"testing"
)

func TestListing(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	for i, document := range []string{`{"verdict":"red \u001b[31m\nline"}`, `{"verdict`, document} {
		p := must(s.BeginIncident([]string{"a", "b", "a"}[i], "", second(-i)))
		check(t, fill(p, 8))
		_, _, err := p.PublishIncident([]byte(document))
		check(t, err)
	}
	listed := must(Incidents(dir))
	var out strings.Builder
	check(t, WriteText(&out, listed))
	lines := strings.Split(out.String(), "\n")
	if len(lines) != 10 || lines[0] != "2026-01-02T03:04:03Z  a  error  event stall" ||
		!strings.Contains(lines[4], "damaged") || lines[7] != `  red \x1b[31m\nline` {
		t.Fatal(out.String())
	}
	if _, err := OfPolicy(listed, dir, "c"); err == nil || !strings.HasSuffix(err.Error(), "a, b") {
		t.Fatal(err)
	}
	if n := len(must(OfPolicy(listed, dir, "a"))); n != 2 {
		t.Fatal(n)
	}
}

// The directory in testdata is as the first release leaves it when killed. Never regenerate it.
func TestAStoredDirectoryOpens(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	s := open(t, dir, 0)
	listed := must(Incidents(dir))
	if len(listed) != 2 || listed[0].Unfinished || !listed[1].Unfinished {
		t.Fatalf("%+v", listed)
	}
	if routine, incidents := len(s.survey().routine.items), len(s.survey().incidents.items); routine != 3 || incidents != 2 {
		t.Fatalf("it knows %d routine files and %d incidents as its own", routine, incidents)
	}
}
