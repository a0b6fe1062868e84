package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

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
	for _, pair := range pairs(files) {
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
	c := Comparison{Local: local.Path, Remote: remote.Path, matched: report.Peer.Matched}
	for _, d := range report.Peer.Directions {
		c.lost += d.Lost
	}
	if report.Peer.Relation == peer.Unrelated {
		unseen, err := explainSilence(report, local, remote)
		if err != nil {
			return Comparison{}, nil, err
		}
		c.lost += unseen
	}
	c.Verdict = report.Peer.Verdict
	return c, report, nil
}
