package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/diagnosis"
	"github.com/rocecap/rocecap/internal/peer"
)

// Fetched is a downloaded incident. Its JSON form is that of "fleet fetch --json".
type Fetched struct {
	Schema  int    `json:"schema"`
	ID      string `json:"id"`
	Verdict string `json:"verdict"`
	Files   []File `json:"files"`
	// Missing has a sentence for each end that has no file.
	Missing []string `json:"missing"`
	// Comparisons have the most telling first, which is the one that Analysis gives in full.
	Comparisons []Comparison      `json:"comparisons"`
	Analysis    *diagnosis.Report `json:"analysis"`
}

// Comparison is what two hosts' captures show together.
type Comparison struct {
	// Local and Remote are paths of Files.
	Local   string `json:"local"`
	Remote  string `json:"remote"`
	Verdict string `json:"verdict"`

	lost, matched int
}

// mostCompared bounds the pairs among the ends of an operator's snapshot, which has no first host.
const mostCompared = 64

// Judge compares the first host's capture with each other host's. It returns what it has beside an error.
func Judge(in *Incident, files []File) (*Fetched, error) {
	f := &Fetched{Schema: schema, ID: in.ID, Files: append([]File{}, files...), Missing: in.Missing(), Comparisons: []Comparison{}}
	if len(files) == 0 {
		return f, errors.New("the store has no capture of this incident")
	}
	var failures []error
	for _, pair := range pairs(in.confirm(files)) {
		c, report, err := compare(pair[0], pair[1])
		if err != nil {
			failures = append(failures, fmt.Errorf("comparing %s with %s: %w", pair[0].label(), pair[1].label(), err))
			continue
		}
		at, _ := slices.BinarySearchFunc(f.Comparisons, c, func(a, b Comparison) int { return cmp.Or(b.lost-a.lost, b.matched-a.matched, -1) })
		if f.Comparisons = slices.Insert(f.Comparisons, at, c); at == 0 {
			f.Analysis = report
		}
	}
	if f.Analysis == nil {
		var err error
		f.Analysis, err = diagnosis.Run(diagnosis.Options{Paths: []string{files[0].Path}})
		failures = append(failures, err)
	}
	if f.Analysis != nil {
		f.Verdict = f.Analysis.Verdict
	}
	return f, errors.Join(failures...)
}

// confirm takes a host's word on what it was watching only if its answer came back in time. Otherwise the
// request may have been held up, and the host is then wrong about when the fault was.
func (in *Incident) confirm(files []File) []File {
	files = slices.Clone(files)
	for i, f := range files {
		if !slices.ContainsFunc(in.Parts[0].Asked, func(a Answer) bool { return a.Node == f.Node && a.Outcome == Obeyed }) {
			files[i].Watched = 0
		}
	}
	return files
}

func pairs(files []File) (all [][2]*File) {
	for i := range files {
		for j := i + 1; j < len(files); j++ {
			if files[i].Node != files[j].Node && (files[i].Role == RoleOrigin || files[0].Role != RoleOrigin && len(all) < mostCompared) {
				all = append(all, [2]*File{&files[i], &files[j]})
			}
		}
	}
	return all
}

func compare(local, remote *File) (Comparison, *diagnosis.Report, error) {
	ranOn := local.Role == RoleOrigin && remote.Watched > 0 // it was capturing when the request came
	report, err := diagnosis.Run(diagnosis.Options{Paths: []string{local.Path}, Peer: []string{remote.Path}, PeerRanOn: ranOn})
	if err != nil {
		return Comparison{}, nil, err
	}
	if local.Role == RoleOrigin {
		dropStrangers(report, local)
	}
	c := Comparison{Local: local.Path, Remote: remote.Path, matched: report.Peer.Matched}
	for _, d := range report.Peer.Directions {
		c.lost += d.Lost
	}
	if c.lost == 0 && report.Peer.Relation != peer.SamePlace {
		unseen, err := explainSilence(report, local, remote)
		if err != nil {
			return Comparison{}, nil, err
		}
		c.lost += unseen
	}
	c.Verdict = report.Peer.Verdict
	return c, report, nil
}

// dropStrangers keeps a busy peer's trouble with other hosts from becoming the verdict on this incident.
func dropStrangers(report *diagnosis.Report, local *File) {
	known := map[[2]string]bool{}
	for _, c := range report.Connections {
		a, b := c.Ends[0].Address, c.Ends[1].Address
		known[[2]string{a, b}], known[[2]string{b, a}] = true, true
	}
	all := len(report.Findings)
	report.Findings = slices.DeleteFunc(report.Findings, func(f analysis.Finding) bool {
		return f.Side == string(peer.Remote) && f.Src != "" && f.Dst != "" && !known[[2]string{f.Src, f.Dst}] &&
			!slices.ContainsFunc(local.GIDs, func(gid netip.Addr) bool { return gid.String() == f.Src || gid.String() == f.Dst })
	})
	if n := all - len(report.Findings); n > 0 {
		report.Peer.Notes = append(report.Peer.Notes,
			fmt.Sprintf("The remote capture's findings about other hosts (%d) are left out: 'rocecap analyze' on its file shows them.", n))
		report.AddFindings()
	}
}
