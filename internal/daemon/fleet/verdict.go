package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/peer"
)

// Fetched is a downloaded incident. Its JSON form is that of "fleet fetch --json".
type Fetched struct {
	Schema  int    `json:"schema"`
	ID      string `json:"id"`
	Verdict string `json:"verdict"`
	// Cause is that of the verdict, if the evidence shows one.
	Cause finding.Cause `json:"cause,omitzero"`
	Files []File        `json:"files"`
	// Missing has a sentence for each end that has no file.
	Missing []string `json:"missing"`
	// Comparisons have the most informative first, which is the one that Analysis gives in full.
	Comparisons []Comparison    `json:"comparisons"`
	Analysis    *analyze.Report `json:"analysis"`
	// Hosts has the owners of the addresses in Verdict and Comparisons.
	Hosts map[netip.Addr]string `json:"hosts"`
	Names *HostNames            `json:"-"`
}

// Name puts the hosts' names into the verdict, and has the text give them throughout.
func (f *Fetched) Name(names *HostNames) {
	f.Names, f.Hosts, f.Verdict = names, names.In(f.Verdict), names.Beside(f.Verdict)
	for _, c := range f.Comparisons {
		maps.Copy(f.Hosts, names.In(c.Verdict))
	}
}

// Comparison is what two hosts' captures show together.
type Comparison struct {
	// Local and Remote are paths of Files.
	Local   string `json:"local"`
	Remote  string `json:"remote"`
	Verdict string `json:"verdict"`

	// explained is 1 if the two together show a cause, and concerned if the verdict is about traffic between them.
	explained, concerned, lost, matched int
}

// maxCompared bounds the pairs among the ends of an operator's snapshot, which has no first host.
const maxCompared = 64

// Judge compares the first host's capture with each other host's. It returns what it has beside an error.
func Judge(in *Incident, files []File) (*Fetched, error) {
	f := &Fetched{Schema: schema, ID: in.ID, Files: append([]File{}, files...), Missing: in.Missing(), Comparisons: []Comparison{}}
	f.Name(new(HostNames).Then(in.Parts...))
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
		at, _ := slices.BinarySearchFunc(f.Comparisons, c, func(a, b Comparison) int {
			return cmp.Or(b.explained-a.explained, b.concerned-a.concerned, b.lost-a.lost, b.matched-a.matched, -1)
		})
		if f.Comparisons = slices.Insert(f.Comparisons, at, c); at == 0 {
			f.Analysis = report
		}
	}
	if f.Analysis == nil {
		var err error
		f.Analysis, err = analyze.Run(analyze.Options{Paths: []string{files[0].Path}})
		failures = append(failures, err)
	}
	if f.Analysis != nil {
		f.Verdict, f.Cause = f.Analysis.Verdict, f.Analysis.Cause()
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
			if files[i].Node != files[j].Node && (files[i].Role == RoleOrigin || files[0].Role != RoleOrigin && len(all) < maxCompared) {
				all = append(all, [2]*File{&files[i], &files[j]})
			}
		}
	}
	return all
}

func compare(local, remote *File) (Comparison, *analyze.Report, error) {
	options := analyze.Options{Paths: []string{local.Path}, Peer: []string{remote.Path}}
	if local.Role == RoleOrigin {
		options.PeerRanOn = remote.Watched > 0 // It was capturing when the request came.
		// A busy peer's trouble with other hosts must not become the verdict on this incident.
		options.Own = append([]netip.Addr{}, local.GIDs...)
	}
	report, err := analyze.Run(options)
	if err != nil {
		return Comparison{}, nil, err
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
	if c.Verdict = report.Peer.Verdict; report.Cause() != "" && report.Lead().Severity == conn.Error {
		c.explained = 1
	}
	isEnd := func(gid netip.Addr) bool { return gid == report.Lead().Src.IP() || gid == report.Lead().Dst.IP() }
	if report.Lead() != nil && slices.ContainsFunc(local.GIDs, isEnd) && slices.ContainsFunc(remote.GIDs, isEnd) && (c.lost > 0 || report.Lead().Severity == conn.Error) {
		c.concerned = 1
	}
	return c, report, nil
}
