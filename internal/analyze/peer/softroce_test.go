package peer

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile/recordings"
)

func recorded(name string) string {
	return filepath.Join("..", "..", "..", "testdata", "softroce", name+".pcap")
}

func compareFiles(t *testing.T, a, b string) *Comparison {
	t.Helper()
	c := compareFilesWithin(t, frameMemory, a, b)
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	return c
}

// compareFilesWithin leaves the comparison open until the test ends.
func compareFilesWithin(t *testing.T, memory int, a, b string) *Comparison {
	t.Helper()
	c, err := compareWithin(memory, whole(a), whole(b))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func printed(t *testing.T, c *Comparison) string {
	t.Helper()
	var b strings.Builder
	if err := c.WriteText(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestRecordedLoss(t *testing.T) {
	for name, want := range map[string][]uint32{
		"06a-loss-seqnak": {4106, 4143, 4188},
		"08-blackhole":    slices.Repeat([]uint32{4101}, 7),
	} {
		requester, responder := recorded(name), recorded(name+".responder-view")
		for side, c := range map[Side]*Comparison{
			Local:  compareFiles(t, requester, responder),
			Remote: compareFiles(t, responder, requester),
		} {
			t.Log(printed(t, c))
			var got []uint32
			for _, l := range c.Lost {
				got = append(got, l.PSN)
				if l.Src.String() != "192.0.2.1" || l.Dst.String() != "192.0.2.2" || l.Side != side {
					t.Errorf("%s, requester %s: %+v", name, side, l)
				}
			}
			if !slices.Equal(got, want) || !strings.Contains(c.Verdict, "from 192.0.2.1 to 192.0.2.2") {
				t.Errorf("%s, requester %s: lost %v, want %v", name, side, got, want)
			}
		}
	}
}

// The recordings share addresses, QPNs and PSNs, as runs of one benchmark do.
func TestOtherPairsOfRecordingsShowNoLoss(t *testing.T) {
	paths, err := filepath.Glob(recorded("[01][0-9]*"))
	if err != nil || len(paths) < 17 {
		t.Fatal(paths, err)
	}
	for _, a := range paths {
		for _, b := range paths {
			want := Unrelated
			if a == b {
				want = SamePlace
			} else if strings.Replace(a, ".responder-view", "", 1) == strings.Replace(b, ".responder-view", "", 1) {
				continue
			}
			if c := compareFiles(t, a, b); c.Relation != want || len(c.Lost) > 0 {
				t.Errorf("%s and %s: %s", a, b, printed(t, c))
			}
		}
	}
}

func TestMissingFileIsNamed(t *testing.T) {
	_, err := Compare(whole(recorded("01-rc-send")), whole(recorded("absent")))
	if err == nil || !strings.Contains(err.Error(), "absent") {
		t.Fatal(err)
	}
}

func whole(paths ...string) *recordings.Selection {
	set, _ := recordings.Find(paths) // Only a directory can fail.
	return &recordings.Selection{Set: set}
}
