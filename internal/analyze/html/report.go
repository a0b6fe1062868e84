// Package html writes a diagnosis as one HTML page that needs no other file
// and no network. Every list on it is bounded, so it stays light whatever the capture.
package html

import (
	"bufio"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/version"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed parts.html
	partsTemplate string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// page is what the template shows.
type page struct {
	Name, Application string
	Policy            string
	Style             template.CSS
	Script            template.JS
	Verdict           findingView
	Triggers          []string
	Cautions          []string
	Figures           []figure
	Findings          []findingView
	MoreFindings      []*table
	Sections          []section
}

type section struct {
	ID, Title string
	Cards     []card
}

// card is one box of the page. Whatever is empty is left out.
type card struct {
	ID, Tone              string
	Title, Subtitle, Lead string
	Figures               []figure
	Sequence              []*chart
	Legend                []legendEntry
	Charts                []*chart
	Matrix                *matrix
	Tables                []*table
	Notes                 []string
}

type figure struct{ Name, Value, Tone string }

// alarm is a count that takes the tone unless it is 0.
func alarm[T integer](name string, n T, tone string) figure {
	if n == 0 {
		tone = ""
	}
	return figure{name, count(n), tone}
}

// Write writes the page.
func Write(w io.Writer, r *analyze.Report) error {
	t, err := template.New("page").Funcs(template.FuncMap{
		"text":  func(s string) string { return clip(s, maxText) },
		"count": count[int],
		"minus": func(a, b float64) float64 { return a - b },
	}).Parse(pageTemplate + partsTemplate)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(w)
	if err := t.Execute(buffered, newPage(r)); err != nil {
		return err
	}
	return buffered.Flush()
}

func newPage(r *analyze.Report) *page {
	// A browser hashes the text with \n for line ends, whatever the checkout has.
	css, js := strings.ReplaceAll(style, "\r", ""), strings.ReplaceAll(script, "\r", "")
	p := &page{
		Name:        captureName(r),
		Application: version.Application(),
		Policy: fmt.Sprintf("default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; style-src %s; script-src %s",
			hashSource(css), hashSource(js)),
		Style:    template.CSS(css),
		Script:   template.JS(js),
		Verdict:  verdict(r),
		Triggers: triggers(r),
		Cautions: cautions(r),
		Figures:  headline(r),
	}
	ranked := rankConnections(r)
	charted := chooseCharted(ranked)
	p.Findings, p.MoreFindings = findings(r, charted)
	for _, s := range []section{
		{"connections", "Connections", connectionCards(r, ranked, charted)},
		{"peer", "Both ends compared", peerCards(r.Peer)},
		{"slow", "Slow peers", slowCards(r)},
		{"pauses", "Pauses", pauseCards(&r.Pauses)},
		{"traffic", "All traffic", trafficCards(r)},
		{"nvme", "NVMe over Fabrics", nvmeCards(r.NVMe)},
		{"mpi", "MPI", mpiCards(r.MPI)},
		{"counters", "Counters", counterCards(r)},
		{"owners", "QP owners", ownerCards(r.QPs)},
		{"capture", "The capture", captureCards(r)},
	} {
		if len(s.Cards) > 0 {
			p.Sections = append(p.Sections, s)
		}
	}
	return p
}

// hashSource is the content security policy's name for an inline style or script.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
